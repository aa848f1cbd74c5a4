"""These queries score the delivered model on the test rows of each of `data.subgroups`."""

from dataclasses import replace

import numpy as np
from flwr.app import RecordDict
from pydantic import RootModel

from fedgen_app.common.arrays import Arrays
from fedgen_app.queries import summation
from fedgen_app.queries.base import Empty, Query, Release
from fedgen_app.queries.clients import ClientInfo
from fedgen_app.tasks.base import Task

VALUES = "fedgen/subgroups"  # in the config of a request for scores


class SubgroupValues(RootModel[dict[str, list[str]]]):
    """Each entry of the setting has these values."""

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [(entry, value) for entry, values in self.root.items() for value in values]


def sum_shapes(values: SubgroupValues, task: Task) -> dict[str, tuple[int, ...]]:
    """Return the shapes of a reply. Its first subgroup is all the rows."""
    count = 1 + len(values.pairs)
    # The sizes are the rows, the independent units and the sites.
    return {"sizes": (count, 3), "means": (count, len(task.subgroup_metrics), 3)}


def _validate_sums(
    request: RecordDict, reply: Arrays, client: ClientInfo, values: SubgroupValues, task: Task
) -> str | None:
    if {name: each.shape for name, each in reply.items()} != sum_shapes(values, task):
        return "its sums are not of the shapes that were asked for"
    sizes, means = reply["sizes"], reply["means"]
    is_valid = (
        np.isfinite(means).all()
        and (means[..., ::2] >= 0).all()
        and ((sizes >= 0) & (sizes <= client.rows["test"])).all()
    )
    return None if is_valid else "its sums are impossible"


SUBGROUP_VALUES = Query(
    "query.subgroups",
    Release.PER_SITE,
    Empty,
    SubgroupValues,
    contents="the names of the subgroups that have min-cell test rows or more",
    permission="release_scores",
    scores_test_rows=True,
    for_unseen_sites=True,
)
SUBGROUP_SUMS: Query[RecordDict, Arrays] = Query(
    "evaluate.subgroups",
    Release.SUM,
    RecordDict,
    dict,
    _validate_sums,
    contents="for the test rows of each of those subgroups: their number, and sums of labels, "
    "predictions, errors and concordant pairs",
    summation=summation.SUBGROUPS,
    permission="release_scores",
    scores_test_rows=True,
    for_unseen_sites=True,
)
# Only an unseen site answers this, where too few others are unseen for a secure sum.
UNSEEN_SUBGROUP_SUMS = replace(
    SUBGROUP_SUMS, name="evaluate.unseen_subgroups", release=Release.PER_SITE, summation=None
)
