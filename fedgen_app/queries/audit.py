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


CONTENTS = (
    "for the audit: each input's mean by class and its variance, over cells of min-cell or more",
    "for the audit: sums of the products of up to 256 inputs",
    "for the audit: how often simple models are right, by class and block of time",
)
AUDIT: dict[str, Query[Arrays, Arrays]] = {
    stage: Query(
        f"query.audit_{stage}",
        Release.PER_SITE,
        dict,
        dict,
        partial(_validate, stage),
        contents=contents,
        permission="release_audit",
    )
    for stage, contents in zip(STAGES, CONTENTS, strict=True)
}
