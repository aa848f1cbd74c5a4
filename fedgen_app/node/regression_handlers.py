"""These handlers give the sums from which the server fits a regression to all sites' rows."""

from collections.abc import Iterator

import numpy as np
from flwr.app import Context

from fedgen_app.audit.disclosure import shareable_rows
from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.models.state import MASKS, ModelState
from fedgen_app.node.base import Node, Requests
from fedgen_app.queries.training import OFFSET


def sums(node: Node, _: Context, requests: Requests[Arrays]) -> Iterator[Arrays]:
    """Reply with the sums. Only `linear`, which must be exact, has every row's inputs in them."""
    is_exact = node.runtime.recipe.network == "linear"
    for client, request in requests:
        if not (is_exact or client in node.hidden_rows):
            node.hidden_rows[client] = _in_rare_class(node, client)
        yield sums_at(node, client, request, node.hidden_rows.get(client))


def sums_at(node: Node, client: str, request: Arrays, hidden: Array | None = None) -> Arrays:
    rows, validates = node.runtime.rows, node.row_counts(client)["validation"]
    validation = rows.of(client, "validation") if validates else None
    offset = {k.removeprefix(OFFSET): each for k, each in request.items() if k.startswith(OFFSET)}
    regression = node.runtime.regression(
        request.get(MASKS), ModelState(offset, {}) if offset else None
    )
    return regression.at(request, rows.of(client, "train"), validation, hidden)


def _in_rare_class(node: Node, client: str) -> Array:
    """Flag the rows of a class with few people. A gradient holds each class's sum of inputs."""
    rows, data = node.runtime.rows.of(client, "train"), node.settings.data
    outcomes = node.schema.task.outcomes(rows.targets.cpu().numpy())
    subjects = np.arange(len(rows)) if rows.people is None else rows.people
    return ~shareable_rows(outcomes, subjects, np.ones(len(rows), bool), data.min_count)


def information(node: Node, _: Context, requests: Requests[Arrays]) -> Iterator[Arrays]:
    for client, request in requests:
        regression = node.runtime.regression(request.get(MASKS))
        yield regression.information(request["weights"], node.runtime.rows.of(client, "train"))
