"""The shortcut audit compares sites, so none of its queries can be a sum."""

from functools import partial

from pydantic import BaseModel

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
    return validate_statistics(stage, request, reply, features, rows)


CONTENTS = (
    "for the audit: how many rows of each class have each activity, or hash of a word",
    "for the audit: each input's mean by class and its variance, over cells of min-cell or more",
    "for the audit: sums of the products of up to 256 inputs",
    "for the audit: how often simple models are right, by class and block of time",
    "for the audit: each column's histogram by class, with cells under min-cell rounded at random",
    "for the audit: means by class and sums of products, of the inputs and their curves",
    "for the audit: the slopes of a few features' curves, and the AUC of a few simple models",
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


class Buckets(BaseModel):
    by_feature: dict[str, list[int]]


class NamedBuckets(BaseModel):
    by_feature: dict[str, dict[int, str]] = {}


WORDS = Query(
    "query.audit_words",
    Release.PER_SITE,
    Buckets,
    NamedBuckets,
    contents="for the audit: the words that it masks, if common in a class and used by min-cell",
    permission="release_words",
)
