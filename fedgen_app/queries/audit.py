"""The shortcut audit compares sites, so none of its queries can be a sum."""

from functools import partial

from fedgen_app.audit import STAGES
from fedgen_app.audit.features import Features
from fedgen_app.common.arrays import Arrays
from fedgen_app.queries.base import Query, Release
from fedgen_app.queries.clients import ClientInfo


def _validate(
    stage: str, request: Arrays, reply: Arrays, client: ClientInfo, features: Features
) -> str | None:
    from fedgen_app.audit.validation import validate_statistics  # it imports scipy

    if not reply:  # the site has too few rows
        return None
    rows = client.rows["train"] + client.rows["validation"]
    return validate_statistics(stage, request, reply, features.widths, features.classes, rows)


AUDIT: dict[str, Query[Arrays, Arrays]] = {
    stage: Query(f"query.audit_{stage}", Release.PER_SITE, dict, dict, partial(_validate, stage))
    for stage in STAGES
}
