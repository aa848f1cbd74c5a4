"""Link rows that are copies of each other, exactly or but for a little noise."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from statistics import median

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices
from fedgen_app.datasets.linking.graph import NO_EDGES, Edges, components, edges_between_equal
from fedgen_app.datasets.overlap import Hashes, count_distinct

Points = NDArray[np.float32]  # [rows, standardised columns]

ALPHA = 0.01  # for the test that equal rows are independent
MIN_DISTINCT = 0.99  # of the independent rows, for a match at another site to mean a copy
ROWS_PROBED, NEIGHBOURS, LARGEST_CLUSTER = 40, 48, 32
MIN_COLUMNS, MIN_ROWS = 3, 60
# A gap of this size has a p-value of exp(-8) at each neighbour, and must show in so many probes.
SIGNIFICANT_GAP, CLUSTERED_SHARE = 8, 0.2
LEAF_ROWS, TREES, ROWS_AT_ONCE = 2_048, 4, 2**15


def exact_duplicates(rows: Hashes, columns: Iterable[tuple[Hashes, bool]]) -> Edges:
    """Join equal rows, unless a few coarse columns could as well be equal by chance.

    Each column comes with whether it is rich, as a text or an image is, which never repeats so.
    """
    if not edges_between_equal(rows).size:
        return NO_EDGES
    from scipy.special import pdtrc  # slow to import, and seldom needed

    copies = _frequencies(rows)
    expected = np.full(len(rows), float(len(rows)))
    for hashes, is_rich in columns:
        share = (_frequencies(hashes) - copies + 1) / len(rows)
        expected *= np.where(is_rich & (hashes != 0), 0, share)
    p_values = np.where(copies > 1, pdtrc(np.maximum(copies - 2, 0), expected), 1)
    # Among many rows a few are equal by chance, unless far more are than expected.
    are_many = (copies > 1).sum() > 6 + 4 * np.minimum(expected, 1).sum()
    is_copy = (expected < 0.5) & (p_values < ALPHA / (1 if are_many else len(rows)))
    return edges_between_equal(rows, is_copy)


def repeat_by_chance(rows: Hashes, columns: Iterable[tuple[Hashes, bool]]) -> bool:
    """Tell whether rows that are no copies are often equal, as they then are across sites too."""
    distinct = count_distinct(rows)
    if distinct >= MIN_DISTINCT * len(rows):
        return False
    originals = np.unique(components(exact_duplicates(rows, columns), len(rows)))
    return distinct < MIN_DISTINCT * len(originals)


def near_duplicates(points: Points) -> Edges:
    """Join the rows of tight clusters, such as one person's repeated measurements."""
    if len(points) < MIN_ROWS or points.shape[1] < MIN_COLUMNS:
        return NO_EDGES
    if (radius := _cluster_radius(points)) is None:
        return NO_EDGES
    edges, generator = [], np.random.default_rng(0)
    for _ in range(1 if len(points) <= LEAF_ROWS else TREES):
        for rows in _leaves(points, np.arange(len(points)), generator):
            close = _squared_distances(points[rows], points[rows]) <= radius**2
            edges.append(rows[np.array(np.triu(close, 1).nonzero())])
    return np.hstack(edges)


@lru_cache(maxsize=256)
def evenly_spaced(rows: int, count: int) -> Indices:
    return np.linspace(0, rows - 1, count).astype(int)


def _cluster_radius(points: Points) -> float | None:
    """Return the distance that separates a row's own cluster from the rest, if there is a gap.

    Among independent rows of intrinsic dimension d, j * d * log(r[j + 1] / r[j]) is a standard
    exponential variable, where r[j] is the distance to the j-th neighbour (Levina and Bickel 2004).
    """
    probes = points[evenly_spaced(len(points), ROWS_PROBED)]
    nearest = np.empty((len(probes), 0), np.float32)
    for start in range(0, len(points), ROWS_AT_ONCE):
        distances = _squared_distances(probes, points[start : start + ROWS_AT_ONCE])
        nearest = np.partition(np.hstack([nearest, distances]), NEIGHBOURS)[:, : NEIGHBOURS + 1]
    radii = np.sqrt(np.maximum(np.sort(nearest, axis=1)[:, 1:], 1e-8))
    steps = np.minimum(np.log(radii[:, 1:] / radii[:, :-1]), 3) * np.arange(1, NEIGHBOURS)
    typical_step = median(steps[:, LARGEST_CLUSTER:].mean(axis=1).tolist())
    dimension = min(1 / max(typical_step, 1e-6), points.shape[1])
    last = steps[:, :LARGEST_CLUSTER].argmax(axis=1)
    found = np.flatnonzero(steps[np.arange(len(steps)), last] * dimension > SIGNIFICANT_GAP)
    if len(found) < CLUSTERED_SHARE * len(probes):
        return None
    inner, outer = radii[found, last[found]], radii[found, last[found] + 1]
    return float(np.median((2 * inner + outer) / 3))


def _leaves(points: Points, rows: Indices, generator: np.random.Generator) -> Iterator[Indices]:
    """Halve the rows along random directions, until all pairs within a part can be compared."""
    if len(rows) <= LEAF_ROWS:
        yield rows
        return
    order = rows[np.argsort(points[rows] @ generator.normal(size=points.shape[1]))]
    for half in np.array_split(order, 2):
        yield from _leaves(points, half, generator)


def _squared_distances(some: Points, others: Points) -> Points:
    products = some @ (-2 * others.T)
    products += np.einsum("ij,ij->i", others, others)
    products += np.einsum("ij,ij->i", some, some)[:, None]
    return products


def _frequencies(keys: Hashes) -> Indices:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]
