"""Replace rows by the means of cells of similar ones, so that no row's own values leave a site.

This is microaggregation (Domingo-Ferrer and Mateo-Sanz 2002), by sorting and cutting.
"""

import zlib

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.tasks.base import RowInfo


def cut_into_cells(keys: Array, rows: Array, info: RowInfo, max_cells: int) -> list[Array]:
    """Sort the rows by their keys, and cut them into cells of at least `min_cell` people."""
    if not (count := min(len(rows) // info.min_cell, max_cells)):
        return []
    cells, rest = list[Array](), rows[:0]
    for part in np.array_split(rows[np.argsort(keys[rows], kind="stable")], count):
        if info.fills_a_cell(rest := np.concatenate([rest, part])):
            cells, rest = [*cells, rest], rows[:0]
    return [*cells[:-1], np.concatenate([cells[-1], rest])] if cells else []


def cell_means(values: Array, cells: list[Array]) -> Array:
    """Return each cell's size, and then the mean of each column of `values`."""
    if not cells:
        return np.zeros((0, values.shape[1] + 1))
    sizes = np.array(list(map(len, cells)))
    sums = np.add.reduceat(values[np.concatenate(cells)].astype(np.float64), sizes.cumsum() - sizes)
    return np.column_stack([sizes, sums / sizes[:, None]])


def without_small_counts(flags: Array, min_cell: int, secret: Array) -> Array:
    """Flip some flags at random and without bias, so that neither value is held by only a few.

    The draw follows from `secret`, so asking again shows nothing new.
    """
    count, rare = len(flags), 2 * flags.sum() < len(flags)
    few = np.flatnonzero(flags == rare)
    if not 0 < len(few) < min_cell:
        return flags
    generator = np.random.default_rng(zlib.crc32(secret.astype(np.float32).tobytes()))
    rounded, size = np.full(count, not rare), min_cell if count >= 2 * min_cell else count
    if generator.random() < len(few) / size:
        others = generator.permutation(np.flatnonzero(flags != rare))
        rounded[np.concatenate([few, others])[:size]] = rare
    return rounded


def merge_cells(cells: Array, count: int) -> Array:
    """Merge `cell_means` of several sites into about `count`, in the order of their first mean."""
    cells = cells[np.argsort(cells[:, 1], kind="stable")]
    sizes = cells[:, 0]
    bins = np.unique_inverse((sizes.cumsum() - sizes / 2) * count // max(sizes.sum(), 1))[1]
    totals = np.bincount(bins, sizes)
    means = [np.bincount(bins, sizes * each) / totals for each in cells.T[1:]]
    return np.column_stack([totals, *means])
