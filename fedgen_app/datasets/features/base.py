"""Define the interface of a feature, and the statistics from which one is agreed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedgen_app.audit.disclosure import count_subjects
from fedgen_app.common.arrays import Indices
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.table import Sequences, Values

Inputs = NDArray[np.float32]

# Standardising would otherwise blow a rare category's one-hot column up without limit.
MIN_CATEGORY_SCALE = 0.1
LENGTHS_ROUNDED_TO = 16
CODE_BITS = 16


@dataclass(slots=True)
class Statistics:
    """A site shares these statistics of one column. Each kind of feature fills in its own."""

    missing: float = 0  # the share of its values
    count: int = 0  # of the values behind the mean and variance
    mean: list[float] = field(default_factory=list)
    variance: list[float] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # rows, by common value
    longest: int = 0  # of its sequences
    average_length: float = 0
    outliers: int = 0  # values so far from the others that the mean and variance leave them out
    quantiles: list[float] = field(default_factory=list)  # for a signal, of each window's spread
    codes: int = 0  # bit i says that i - 1 occurs, where a number has only a few common values

    def is_valid(self, rows: int) -> bool:
        sizes = [self.missing, self.count, self.average_length, self.outliers, *self.variance]
        counts = [self.count, self.outliers, *self.counts.values()]
        return (
            len(self.mean) == len(self.variance)
            and all(map(math.isfinite, [*sizes, *self.mean, *self.quantiles]))
            and len(self.quantiles) in (0, 1, 3, 7)
            and min(*sizes, *counts) >= 0
            and self.missing <= 1
            and 0 <= self.codes < 2**CODE_BITS
            and max(counts) <= rows * max(self.longest, 1)
        )


@dataclass(frozen=True)
class Context:
    data: DataSettings
    raw: bool  # whether the network reads sequences step by step
    groups: Indices | None = None  # as in a Table
    robust: bool = False
    lags: int = 0  # as planned for the column

    def may_share(self, present: NDArray[np.bool_], beyond: int = 0) -> bool:
        """Tell whether enough rows, or people, are behind a statistic for it to leave the site."""
        needed = self.data.min_count + beyond
        if self.groups is None:
            return bool(np.count_nonzero(present) >= needed)
        return bool(
            np.count_nonzero(present[self.first_rows]) >= needed
            or count_subjects(self.groups[present]) >= needed
        )

    @cached_property
    def first_rows(self) -> Indices | slice:
        """Return one row of each person, so that no quantile is one person's alone."""
        if self.groups is None:
            return slice(None)
        people, rows = np.unique(self.groups, return_index=True)
        return rows[people >= 0]


@dataclass(frozen=True)
class Reports:
    """The reports hold one column's statistics from every training site."""

    name: str
    sites: Sequence[Statistics]
    rows: Sequence[int]
    data: DataSettings
    steps: int | None
    robust: bool = False
    network: str = ""  # the one that reads flat rows
    lags: int = 0


class Feature(BaseModel, ABC):
    """A feature is one of the user's columns. It becomes `width` inputs, which share a mask."""

    name: str

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return Statistics()

    @classmethod
    @abstractmethod
    def agree(cls, reports: Reports) -> Self | None:
        """Build the feature, or return None if the sites could share too little of it."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def prepare(self, values: Values, steps: int | None) -> Any:
        """Return a compact form that can be indexed by rows. The slow work belongs here."""

    def expand(self, prepared: Any, steps: int | None) -> Inputs:
        """Expand some rows of the compact form to `[rows, ..., width]`."""
        inputs: Inputs = prepared
        return inputs


class Standardised(Feature):
    mean: list[float]
    scale: list[float]

    @property
    def width(self) -> int:
        return len(self.mean)

    def standardise(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return (values - np.array(self.mean)) / as_divisor(self.scale)


def as_divisor(scale: Any) -> NDArray[np.float64]:
    """Make a scale of 0 give 0. The input was constant, so the network learnt nothing of it."""
    return np.where(np.equal(scale, 0), np.inf, scale)


def indicator_scale(shares: Any) -> NDArray[np.float64]:
    return np.maximum(np.sqrt(shares * (1 - shares)), MIN_CATEGORY_SCALE)


def describe_lengths(sequences: Sequences) -> dict[str, Any]:
    """Describe the lengths. Where they differ the longest is one row's, so it is rounded up."""
    lengths = sequences.lengths
    longest = int(lengths.max(initial=0))
    if len(set(lengths[lengths > 0].tolist())) > 1:
        longest += -longest % LENGTHS_ROUNDED_TO
    return {"longest": longest, "average_length": float(lengths.mean())}
