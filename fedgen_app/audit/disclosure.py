"""Keep statistics of only a few subjects at the site, even against differencing of totals."""

from dataclasses import dataclass

import numpy as np

from fedgen_app.audit.sample import Sample, ratio
from fedgen_app.common.arrays import Array


def count_subjects(subjects: Array) -> int:
    """Count the distinct people, or independent rows, among these. A negative number is nobody."""
    return len(np.unique(subjects[subjects >= 0]))


def in_large_cells(cells: Array, subjects: Array, min_count: int) -> Array:
    """Flag the rows whose cell has at least `min_count` subjects."""
    counts = {cell: count_subjects(subjects[cells == cell]) for cell in np.unique(cells)}
    return np.isin(cells, [cell for cell, count in counts.items() if count >= min_count])


def shareable_rows(labels: Array, subjects: Array, described: Array, min_count: int) -> Array:
    """Flag the rows that take part, which are none of a small class.

    The server has the totals of the `described` rows already. If those differed from the rows
    chosen here by only a few, subtracting would give the few away, so then more stay out.
    """
    kept: Array = labels >= 0
    while True:
        kept[kept] = in_large_cells(labels[kept], subjects[kept], min_count)
        differing = kept != described
        lacking = min_count - count_subjects(subjects[differing])
        if lacking <= 0 or not differing.any() or not kept.any():
            return kept
        largest = kept & (labels == np.bincount(labels[kept]).argmax())
        spare = np.setdiff1d(subjects[largest], np.append(subjects[differing], -1))[:lacking]
        kept &= ~np.isin(subjects, spare) if len(spare) else ~largest


@dataclass(frozen=True)
class Typical:
    """Each input has a value to send in place of a mean, and a count of subjects with another."""

    value: Array
    exceptions: Array

    @classmethod
    def of(cls, inputs: Array, subjects: Array, min_count: int) -> "Typical":
        order = np.argsort(subjects, kind="stable")[(subjects < 0).sum() :]
        starts = np.unique(subjects[order], return_index=True)[1]
        # A value that all but a few subjects have is the median of any 2 * `min_count` - 1.
        sample = np.sort(inputs[order[starts[: 2 * min_count - 1]]], axis=0)
        median = sample[len(sample) // 2]
        differs = inputs != median
        by_subject = differs
        if len(starts) < len(inputs):
            by_subject = np.logical_or.reduceat(differs[order], starts)
        exceptions = np.count_nonzero(by_subject, axis=0)
        common = len(starts) - exceptions >= min_count
        return cls(np.where(common, median, 0), np.maximum(exceptions, differs.any(axis=0)))


def hide_small_cells(means: Array, rows: Array, typical: list[Typical], min_count: int) -> Array:
    """Return the class `means`, `[classes, inputs]`, as if no class had only a few exceptions.

    The site's mean less the other classes' would give a small cell away, so its exceptions are
    counted with the class that has the most.
    """
    exceptions = np.array([each.exceptions for each in typical])
    shared = np.where(exceptions < min_count, [each.value for each in typical], means)
    inputs = np.flatnonzero(exceptions.max(axis=0) >= min_count)
    absorbing = exceptions.argmax(axis=0)[inputs]
    shared[absorbing, inputs] += (rows @ (means - shared))[inputs] / rows[absorbing]
    return shared


def random_round(hits: Array, rows: Array, min_count: int, generator: np.random.Generator) -> Array:
    """Round away each count of a few hits or a few misses in `[classes, features]`.

    Such a count goes to 0 or `min_count` at random, without bias. The other classes absorb
    the difference, so that the total stays exact unless it is small itself.
    """
    rows = rows[:, None]
    fewer, sign = np.minimum(hits, rows - hits), np.where(2 * hits < rows, 1, -1)
    small = np.where(fewer < min_count, fewer, 0)
    start = generator.integers(min_count, size=hits.shape[1])
    running = (small.cumsum(axis=0) + start) // min_count
    change = sign * (min_count * np.diff(running, axis=0, prepend=0) - small)
    largest = np.arange(len(hits))[:, None] == fewer.argmax(axis=0)
    absorbing = np.where(fewer.max(axis=0) >= min_count, largest, ratio(rows, rows.sum()))
    exact = fewer.sum(axis=0) >= min_count
    return hits + change - exact * absorbing * change.sum(axis=0)


def rounded_histogram(
    sample: Sample, codes: Array, bins: int, generator: np.random.Generator
) -> tuple[Array, int]:
    """Count the rows in `[bins, classes]`, and round each cell of a few subjects without bias.

    The rounding follows a running total, so rows move only to nearby cells. Its unit, which
    is returned too, is as many rows as only `min_count` subjects or more could fill.
    """
    cells, shape = codes * sample.classes + sample.labels, (bins, sample.classes)
    counts = subjects = np.bincount(cells, minlength=bins * sample.classes)
    unit, people = sample.min_count, sample.subjects + 1
    if sample.has_repeats:
        pairs = np.unique((people * len(counts) + cells)[people > 0])
        subjects = np.bincount(pairs % len(counts), minlength=len(counts))
        most = np.bincount(people[(subjects[cells] < unit) & (people > 0)]).max(initial=1)
        unit *= 2 ** int(np.ceil(np.log2(most)))
    small = np.where(subjects < sample.min_count, counts, 0).reshape(shape)
    running = (small.cumsum(axis=0) + generator.integers(unit, size=sample.classes)) // unit
    return counts.reshape(shape) - small + unit * np.diff(running, axis=0, prepend=0), unit


def rounding_variance(expected: Array, min_count: int) -> Array:
    """Return what `random_round` adds to the variance of a Poisson count with this mean."""
    probability, variance = np.exp(-expected), np.zeros_like(expected)
    for count in range(1, min_count):
        probability = probability * expected / count
        variance += probability * count * (min_count - count)
    return variance
