"""Keeping figures of only a few rows at the site, also from one who subtracts totals."""

from dataclasses import dataclass

import numpy as np

from fedgen_app.audit.sample import Array, ratio


def count_holders(holders: Array) -> int:
    return len(np.unique(holders[holders >= 0]))


def in_large_cells(cells: Array, holders: Array, floor: int) -> Array:
    large = [cell for cell in np.unique(cells) if count_holders(holders[cells == cell]) >= floor]
    return np.isin(cells, large)


def shareable_rows(labels: Array, holders: Array, described: Array, floor: int) -> Array:
    """Which rows take part: none of a small class.

    The server has the totals of the `described` rows already. If those differed from the rows
    chosen here by only a few, subtracting would give the few away, so then more stay out.
    """
    kept: Array = labels >= 0
    while True:
        kept[kept] = in_large_cells(labels[kept], holders[kept], floor)
        apart = kept != described
        lacking = floor - count_holders(holders[apart])
        if lacking <= 0 or not apart.any() or not kept.any():
            return kept
        largest = kept & (labels == np.bincount(labels[kept]).argmax())
        spare = np.setdiff1d(holders[largest], np.append(holders[apart], -1))[:lacking]
        kept &= ~np.isin(holders, spare) if len(spare) else ~largest


@dataclass(frozen=True)
class Usual:
    """For each input: a value to tell in place of a mean, and how many holders have another."""

    value: Array
    exceptions: Array

    @classmethod
    def of(cls, inputs: Array, holders: Array, floor: int) -> "Usual":
        order = np.argsort(holders, kind="stable")[(holders < 0).sum() :]
        starts = np.unique(holders[order], return_index=True)[1]
        # If fewer than `floor` holders differ from a value, it is the median of any twice as many.
        some = np.sort(inputs[order[starts[: 2 * floor - 1]]], axis=0)
        median = some[len(some) // 2]
        differs = inputs != median
        by_holder = differs
        if len(starts) < len(inputs):
            by_holder = np.logical_or.reduceat(differs[order], starts)
        exceptions = np.count_nonzero(by_holder, axis=0)
        common = len(starts) - exceptions >= floor
        return cls(np.where(common, median, 0), np.maximum(exceptions, differs.any(axis=0)))


def hide_small_cells(means: Array, rows: Array, usual: list[Usual], floor: int) -> Array:
    """Classes' `means`, `[classes, inputs]`, as if no class had only a few exceptions.

    The site's mean less the other classes' would give a small cell away, so its exceptions are
    counted with the class that has the most.
    """
    exceptions = np.array([each.exceptions for each in usual])
    told = np.where(exceptions < floor, [each.value for each in usual], means)
    inputs = np.flatnonzero(exceptions.max(axis=0) >= floor)
    hosts = exceptions.argmax(axis=0)[inputs]
    told[hosts, inputs] += (rows @ (means - told))[inputs] / rows[hosts]
    return told


def blur(hits: Array, rows: Array, floor: int, generator: np.random.Generator) -> Array:
    """Counts by class, `[classes, features]`, with no count of a few hits or a few misses.

    Such a count goes to 0 or `floor` at random, and is right on average. The other classes take
    up the difference, so that the total stays exact unless it is small itself.
    """
    rows = rows[:, None]
    fewer, sign = np.minimum(hits, rows - hits), np.where(2 * hits < rows, 1, -1)
    small = np.where(fewer < floor, fewer, 0)
    running = (small.cumsum(axis=0) + generator.integers(floor, size=hits.shape[1])) // floor
    change = sign * (floor * np.diff(running, axis=0, prepend=0) - small)
    largest = np.arange(len(hits))[:, None] == fewer.argmax(axis=0)
    takers = np.where(fewer.max(axis=0) >= floor, largest, ratio(rows, rows.sum()))
    exact = fewer.sum(axis=0) >= floor
    return hits + change - exact * takers * change.sum(axis=0)


def blur_variance(expected: Array, floor: int) -> Array:
    """What `blur` adds to the variance of a count that is near `expected`."""
    chance, variance = np.exp(-expected), np.zeros_like(expected)
    for count in range(1, floor):
        chance = chance * expected / count
        variance += chance * count * (floor - count)
    return variance
