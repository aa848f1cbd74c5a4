"""By these queries the sites agree how their columns are read and encoded."""

from pydantic import BaseModel

from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.overlap import SiteSketches
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.sites import SiteCheck
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.queries.base import Query, Release
from fedgen_app.queries.clients import ClientInfo


class ProfileRequest(BaseModel):
    readers: list[str] = []  # a site that is given the nodes' public keys draws the hashing key


class SketchRequest(BaseModel):
    columns: list[str]
    sealed_key: str  # for hashing identifiers


class CheckRequest(BaseModel):
    references: References
    sealed_key: str
    encode: bool  # whether to encode the rows too, and keep them on disk


def _max_rows(client: ClientInfo, data: DataSettings) -> int:
    """Allow for the windows across a boundary, which a split by people does not lose."""
    return sum(client.rows.values()) * (3 if data.window.length else 1)


def _validate_statistics(
    plan: Plan, reply: SiteStatistics, client: ClientInfo, data: DataSettings
) -> str | None:
    if not 0 < reply.rows <= _max_rows(client, data):
        return f"it claims {reply.rows} train rows, and declared {client.rows['train']}"
    return reply.validation_error(plan)


def _validate_check(
    request: CheckRequest, reply: SiteCheck, client: ClientInfo, data: DataSettings
) -> str | None:
    rows = reply.rows
    fits = rows.keys() == client.rows.keys() and sum(rows.values()) <= _max_rows(client, data)
    return None if fits or not rows else f"it claims these rows: {rows}"


PROFILE_COLUMNS = Query("query.columns", Release.PER_SITE, ProfileRequest, ColumnReport)
SKETCH = Query("query.sketch", Release.PER_SITE, SketchRequest, SiteSketches)
DESCRIBE = Query("query.describe", Release.PER_SITE, Plan, SiteStatistics, _validate_statistics)
CHECK = Query(
    "query.check", Release.PER_SITE, CheckRequest, SiteCheck, _validate_check, for_unseen_sites=True
)
