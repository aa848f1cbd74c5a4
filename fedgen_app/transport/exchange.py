"""An exchange puts queries to the clients, under secure aggregation where that applies."""

from collections.abc import Mapping
from typing import Any

from fedgen_app.queries.base import Query, Release, Reply, Request
from fedgen_app.transport.client_grid import ClientGrid
from fedgen_app.transport.delivery import MAX_ATTEMPTS, Batch, Replies, deliver
from fedgen_app.transport.secure_exchange import sum_securely

__all__ = ["Batch", "Replies", "ask", "exchange"]


def ask(
    grid: ClientGrid,
    query: Query[Request, Reply],
    requests: Mapping[str, Request],
    needed: int | None = None,
    **expected: Any,
) -> Replies[Reply]:
    """Put one query to the named clients."""
    return exchange(grid, Batch.of(grid, query, requests, **expected), needed=needed)[0]


def exchange(grid: ClientGrid, *batches: Batch, needed: int | None = None) -> list[Replies[Any]]:
    """Send the batches together, and return the replies to each. All are sums, or none is.

    While the last has fewer than `needed` valid replies, or by default lacks any, clients whose
    nodes have just gone are waited for and asked again.
    """
    query = batches[-1].query
    # Each noisy reply costs budget, so only whoever keeps the accounts may ask again.
    attempts = 1 if query.release == Release.NOISY else MAX_ATTEMPTS
    send = sum_securely if grid.cohorts and query.summation else deliver
    return send(grid, batches, needed, attempts)
