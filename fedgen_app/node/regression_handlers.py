"""These handlers give the sums from which the server fits a regression to all sites' rows."""

from collections.abc import Iterator

from flwr.app import Context

from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import MASKS
from fedgen_app.node.base import Node, Requests


def sums(node: Node, _: Context, requests: Requests[Arrays]) -> Iterator[Arrays]:
    for client, request in requests:
        yield sums_at(node, client, request)


def sums_at(node: Node, client: str, request: Arrays) -> Arrays:
    rows, validates = node.runtime.rows, node.row_counts(client)["validation"]
    validation = rows.of(client, "validation") if validates else None
    regression = node.runtime.regression(request.get(MASKS))
    return regression.at(request, rows.of(client, "train"), validation)


def information(node: Node, _: Context, requests: Requests[Arrays]) -> Iterator[Arrays]:
    for client, request in requests:
        regression = node.runtime.regression(request.get(MASKS))
        yield regression.information(request["weights"], node.runtime.rows.of(client, "train"))
