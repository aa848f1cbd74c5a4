"""A site's rows, as the audit sees them. They stay at the site."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# An input may be a sequence's last reading, a category's value, or say that the feature is missing.
PLAIN, LATEST, ONE_HOT, MISSING = range(4)


@dataclass(frozen=True)
class Sample:
    inputs: Array  # [rows, inputs], a feature's side by side
    widths: Array  # each feature's number of inputs
    roles: Array  # of each input
    labels: Array
    class_rows: Array  # how many of the site's rows each class's stand for
    holders: Array  # whose each row is when asking if a figure is too rare to tell; -1 is nobody
    clusters: Array  # rows that may depend on each other share a number
    blocks: Array  # each row's stretch of time, counted from 0
    floor: int  # the fewest holders behind a figure that leaves

    @property
    def classes(self) -> int:
        return len(self.class_rows)

    @property
    def cells(self) -> Array:
        """A number for each pair of a block and a class."""
        return self.blocks * self.classes + self.labels

    def by_class(self) -> Iterator[Array]:
        """The rows of each class that the site has."""
        return (np.flatnonzero(self.labels == label) for label in np.flatnonzero(self.class_rows))


def starts_of(widths: Array) -> Array:
    return np.cumsum(widths) - widths


def spans_of(widths: Array) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths), strict=True)]


def sum_by(codes: Array, values: Array, count: int = 0) -> Array:
    """The sum of the rows of `values` that have each code."""
    sums = np.zeros((max(count, codes.max(initial=-1) + 1), *values.shape[1:]))
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    sums[present] = np.add.reduceat(values[order], starts, dtype=np.float64)
    return sums


def centred(values: Array, cells: Array) -> Array:
    """Each row less the mean of its cell."""
    return values - sum_by(cells, values)[cells] / np.bincount(cells)[cells, None]


def mixed_rows(counts: Array) -> Array:
    """Rows times the Gini impurity of their classes, which lie along the last axis."""
    return counts.sum(axis=-1) - np.square(counts).sum(axis=-1) / counts.sum(axis=-1)


def ratio(top: Any, bottom: Any) -> Array:
    """Zero where there is nothing to divide by."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0)
