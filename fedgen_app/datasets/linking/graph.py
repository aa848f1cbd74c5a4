"""Treat rows as a graph, in which an edge joins two that must stay together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices

Edges = NDArray[np.int64]  # [2, edges]
NO_EDGES: Edges = np.empty((2, 0), dtype=np.int64)


def edges_between_equal(keys: NDArray[Any], present: NDArray[np.bool_] | None = None) -> Edges:
    """Chain the rows that have one key, of those `present`."""
    rows = np.arange(len(keys)) if present is None else np.flatnonzero(present)
    ordered = np.sort(keys[rows])
    if not (repeats := ordered[1:] == ordered[:-1]).any():
        return NO_EDGES
    order = rows[np.argsort(keys[rows], kind="stable")]
    return np.array([order[:-1][repeats], order[1:][repeats]])


def components(edges: Edges, rows: int) -> Indices:
    """Give each row the number of the first row in its connected component."""
    if not edges.size:
        return np.arange(rows)
    from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

    labels = connected_components(_matrix(edges, rows), directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def chain_order(edges: Edges, rows: int) -> Indices:
    """Order the rows so that those joined by an edge lie close together."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    return reverse_cuthill_mckee(_matrix(edges, rows)).astype(np.int64)


def _matrix(edges: Edges, rows: int) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix((np.ones(edges.shape[1], dtype=bool), tuple(edges)), (rows, rows))
