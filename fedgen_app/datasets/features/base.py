"""What every feature does, and the statistics from which one is agreed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedgen_app.audit.disclosure import count_holders
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.table import Indices, Sequences, Values

Inputs = NDArray[np.float32]

# Standardising would otherwise blow a rare category's one-hot column up without limit.
SMALLEST_CATEGORY_SCALE = 0.1
LENGTHS_ROUNDED_TO = 16


@dataclass(slots=True)
class Statistics:
    """All that a site tells of one column. Each kind of feature fills in its own parts."""

    missing: float = 0  # the share of its values
    count: int = 0  # of the values behind the mean and variance
    mean: list[float] = field(default_factory=list)
    variance: list[float] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # rows, by common value
    longest: int = 0  # of its sequences
    average_length: float = 0

    def is_possible(self, rows: int) -> bool:
        sizes = [self.missing, self.count, self.average_length, *self.variance]
        return (
            len(self.mean) == len(self.variance)
            and all(map(math.isfinite, [*sizes, *self.mean]))
            and min(*sizes, *self.counts.values()) >= 0
            and self.missing <= 1
            and max([self.count, *self.counts.values()]) <= rows * max(self.longest, 1)
        )


@dataclass(frozen=True)
class Context:
    data: DataSettings
    raw: bool  # whether the network reads sequences step by step
    groups: Indices | None = None  # as in a Table

    def enough(self, present: NDArray[np.bool_]) -> bool:
        """Whether so many rows, or people, are behind a figure that it may leave the site."""
        holders = present.sum() if self.groups is None else count_holders(self.groups[present])
        return bool(holders >= self.data.min_count)


@dataclass(frozen=True)
class Reports:
    """One column's statistics from every training site."""

    name: str
    sites: Sequence[Statistics]
    rows: Sequence[int]
    data: DataSettings
    steps: int | None


class Feature(BaseModel, ABC):
    """One of the user's columns. It becomes `width` inputs, which share a mask."""

    name: str

    @classmethod
    def describe(cls, values: Values, context: Context) -> Statistics:
        return Statistics()

    @classmethod
    @abstractmethod
    def agree(cls, reports: Reports) -> Self | None:
        """None if the sites could tell too little of it."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def prepare(self, values: Values, steps: int | None) -> Any:
        """A compact form that can be indexed by rows. The slow work belongs here."""

    def expand(self, prepared: Any, steps: int | None) -> Inputs:
        """Some rows of the compact form as `[rows, ..., width]`."""
        inputs: Inputs = prepared
        return inputs


class Standardised(Feature):
    mean: list[float]
    scale: list[float]

    @property
    def width(self) -> int:
        return len(self.mean)

    def standardise(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return (values - np.array(self.mean)) / np.array(self.scale)


def indicator_scale(shares: Any) -> NDArray[np.float64]:
    return np.maximum(np.sqrt(shares * (1 - shares)), SMALLEST_CATEGORY_SCALE)


def describe_lengths(sequences: Sequences) -> dict[str, Any]:
    """Where lengths differ the longest is one row's, so it is rounded up."""
    lengths = sequences.lengths
    longest = int(lengths.max(initial=0))
    if len(set(lengths[lengths > 0].tolist())) > 1:
        longest += -longest % LENGTHS_ROUNDED_TO
    return {"longest": longest, "average_length": float(lengths.mean())}
