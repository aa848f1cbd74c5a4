"""By these queries the sites agree how their columns are read and encoded."""

import numpy as np
from pydantic import BaseModel

from fedgen_app.common.arrays import Arrays
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.differences.reference import References
from fedgen_app.datasets.overlap import SiteSketches
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.pooling import Layout
from fedgen_app.datasets.sites import SiteCheck
from fedgen_app.datasets.statistics import SiteStatistics
from fedgen_app.privacy.fixed_point import WIDEST
from fedgen_app.privacy.identity import SignedKey
from fedgen_app.queries.base import Query, Release
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.queries.summation import Summation


class ProfileRequest(BaseModel):
    readers: list[SignedKey] = []  # a site that is given the nodes' keys draws the hashing key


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


def _validate_outline(
    plan: Plan, reply: SiteStatistics, client: ClientInfo, data: DataSettings
) -> str | None:
    """Allow for counts that were rounded up."""
    rounded = reply.model_copy(update={"classes": dict.fromkeys(reply.classes, 0)})
    return _validate_statistics(plan, rounded, client, data)


def _validate_scaling(layout: Layout, reply: Arrays, client: ClientInfo) -> str | None:
    is_valid = reply.keys() == {"sums"} and reply["sums"].shape == (layout.size,)
    return None if is_valid and np.isfinite(reply["sums"]).all() else "its sums are impossible"


PROFILE_COLUMNS = Query(
    "query.columns",
    Release.PER_SITE,
    ProfileRequest,
    ColumnReport,
    contents="each column's name, type, unit and order of magnitude, and a forecast's period",
)
SKETCH = Query(
    "query.sketch",
    Release.PER_SITE,
    SketchRequest,
    SiteSketches,
    contents="with release-checks, hashes of identifiers under a key that the server lacks",
)
DESCRIBE = Query(
    "query.describe",
    Release.UPDATE,
    Plan,
    SiteStatistics,
    _validate_statistics,
    contents="each column's mean, variance and octiles, and its common values with their counts",
)
# Under secure aggregation, these two take its place.
OUTLINE = Query(
    "query.outline",
    Release.PER_SITE,
    Plan,
    SiteStatistics,
    _validate_outline,
    contents="the names of classes and of common values and, with release-checks, each column's "
    "rounded mean, spread, octiles and counts",
)
SCALING: Query[Layout, Arrays] = Query(
    "query.scaling",
    Release.SUM,
    Layout,
    dict,
    _validate_scaling,
    contents="for scaling: each column's count, sum, sum of squares and distribution",
    summation=Summation(WIDEST, "scaling"),
)
CHECK = Query(
    "query.check",
    Release.PER_SITE,
    CheckRequest,
    SiteCheck,
    _validate_check,
    contents="the numbers of rows by split, one hash of which rows those are, any column of "
    "data.subgroups that is absent and, with release-checks, keyed hashes of identifiers and rows, "
    "and how any column differs from the training sites'",
    for_unseen_sites=True,
)
