"""A sample holds a site's rows as the audit sees them. They stay at the site."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedgen_app.audit.binning import Binning
from fedgen_app.common.arrays import Array

# An input may be a sequence's last reading, a category's value, or say that the feature is missing.
PLAIN, LATEST, ONE_HOT, MISSING = range(4)


@dataclass(frozen=True)
class Sample:
    inputs: Array  # [rows, inputs], a feature's side by side
    widths: Array  # each feature's number of inputs
    roles: Array  # of each input
    labels: Array
    class_rows: Array  # how many of the site's rows each class's stand for
    subjects: Array  # whom each row belongs to, as `min_count` counts them; -1 is nobody
    clusters: Array  # rows that may depend on each other share a number
    blocks: Array  # each row's stretch of time, counted from 0
    min_count: int  # the fewest subjects behind a statistic that leaves the site
    binnings: Sequence[Binning | None] = ()  # by feature
    quantities: Array | None = None  # the labels, if the classes are only bins of them
    has_groups: bool = False  # whether the clusters are known people, and no stretches of time

    @property
    def classes(self) -> int:
        return len(self.class_rows)

    @property
    def cells(self) -> Array:
        """Number each row's pair of a block and a class."""
        return self.blocks * self.classes + self.labels

    @cached_property
    def has_repeats(self) -> bool:
        """Tell whether there are fewer subjects than rows."""
        return len(np.unique(self.subjects[self.subjects >= 0])) < len(self.subjects)

    def binning(self, feature: int) -> Binning:
        binning = self.binnings[feature]
        assert binning
        return binning

    def codes(self, feature: int) -> Array:
        """Return each row's bin. Of a raw sequence, the last inputs are its latest step's."""
        binning, end = self.binning(feature), self.widths[: feature + 1].sum()
        return binning.codes(self.inputs[:, end - binning.width : end])

    def generator(self) -> np.random.Generator:
        """Seed from the order of the labels: the same on every node, and unknown to the server."""
        return np.random.default_rng(zlib.crc32(self.cells.astype("<i8").tobytes()))

    def by_class(self) -> Iterator[Array]:
        """Yield the rows of each class that the site has."""
        return (np.flatnonzero(self.labels == label) for label in np.flatnonzero(self.class_rows))


def starts_of(widths: Array) -> Array:
    return np.cumsum(widths) - widths


def spans_of(widths: Array) -> list[slice]:
    return [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths), strict=True)]


def sum_by(codes: Array, values: Array, count: int = 0) -> Array:
    """Sum the rows of `values` that have each code."""
    sums = np.zeros((max(count, codes.max(initial=-1) + 1), *values.shape[1:]))
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    sums[present] = np.add.reduceat(values[order], starts, dtype=np.float64)
    return sums


def centred(values: Array, cells: Array) -> Array:
    """Subtract from each row the mean of its cell."""
    return values - sum_by(cells, values)[cells] / np.bincount(cells)[cells, None]


def mixed_rows(counts: Array) -> Array:
    """Return the rows times the Gini impurity of their classes, which lie along the last axis."""
    return counts.sum(axis=-1) - np.square(counts).sum(axis=-1) / counts.sum(axis=-1)


def ratio(numerator: Any, denominator: Any) -> Array:
    """Divide, with zero where the denominator is not positive."""
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), 0)
