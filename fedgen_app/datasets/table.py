"""A client's examples, before encoding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

DAY = 86_400  # dates are held as seconds since 1970

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Indices = NDArray[np.int64]
Kind = Literal[
    "number", "mixed", "date", "vector", "signal", "category", "events", "words", "pixels"
]


# A cell of a column that holds numbers and codes: its value as each.
MIXED = np.dtype([("number", np.float64), ("category", object)])


@dataclass(frozen=True)
class Sequences:
    """Stretches of `values`, which may overlap and differ in length."""

    values: NDArray[Any]
    starts: Indices
    lengths: Indices

    @classmethod
    def packed(cls, values: NDArray[Any], lengths: Indices) -> "Sequences":
        """Stretches that follow one another."""
        return cls(values, np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def of(cls, matrix: NDArray[Any]) -> "Sequences":
        rows, length = matrix.shape
        return cls.packed(matrix.reshape(-1), np.full(rows, length))

    @classmethod
    def join(cls, parts: Sequence["Sequences"]) -> "Sequences":
        lengths = np.concatenate([part.lengths for part in parts])
        values = np.concatenate([part.flat()[1] for part in parts])
        return cls.packed(values, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Indices | slice) -> "Sequences":
        return Sequences(self.values, self.starts[rows], self.lengths[rows])

    def last(self, steps: int, padding: Any) -> NDArray[Any]:
        """`[rows, steps]`: the end of each, padded in front where it is shorter."""
        places = (self.starts + self.lengths - steps)[:, None] + np.arange(steps)
        inside = places >= self.starts[:, None]
        matrix = np.full(places.shape, padding, dtype=self.values.dtype)
        matrix[inside] = self.values[places[inside]]
        return matrix

    def flat(self) -> tuple[Indices, NDArray[Any]]:
        """Every value of every stretch, and before them the row that each belongs to."""
        owners = np.repeat(np.arange(len(self)), self.lengths)
        shifts = self.starts - (np.cumsum(self.lengths) - self.lengths)
        return owners, self.values[np.arange(len(owners)) + shifts[owners]]

    def pieces(self, values_at_once: int = 2**21) -> Iterator["Sequences"]:
        """Overlapping windows take far more room than their readings, so they go in turns."""
        rows = max(1, values_at_once // int(self.lengths.max(initial=1)))
        return (self[start : start + rows] for start in range(0, max(len(self), 1), rows))


# An array with a first axis of rows, or Sequences. Missing is NaN among numbers, and "" in text.
Values = Any
Columns = Mapping[str, Values]


class LazyColumns(Columns):
    """Makes a column each time that it is asked for, so that a large table is not held twice."""

    def __init__(self, makers: Mapping[str, Callable[[], Values]]) -> None:
        self._makers = makers

    def __getitem__(self, name: str) -> Values:
        return self._makers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


@dataclass(frozen=True)
class Table:
    """A column is one feature, and a row is one example: a file's row, a window or a trace."""

    columns: Columns
    kinds: Mapping[str, Kind]
    labels: NDArray[Any]
    groups: Indices | None = None  # whose each row is, if some share one; -1 counts as nobody's
    times: NDArray[np.float64] | None = None  # when each row begins, if that is known
    recordings: Indices | None = None  # that each window is cut from
    by_people: bool = False  # whether `groups` are people or the like, with several rows each
    interval: float | None = None  # between the readings of a window, if it is regular

    def __len__(self) -> int:
        return len(self.labels)


def rows_of(columns: Columns, rows: Indices) -> Columns:
    return LazyColumns({name: partial(lambda name: columns[name][rows], name) for name in columns})


def rows_by_code(codes: Indices, count: int) -> list[Indices]:
    """For each code below `count`, the rows that hold it, in order."""
    ends = np.cumsum(np.bincount(codes, minlength=count))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])
