"""A table holds a client's examples, before encoding."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices
from fedgen_app.common.memo import memoise_last

DAY = 86_400  # dates are held as seconds since 1970
MAX_BLOCK_CELLS = 2**20  # a larger table goes column by column, so that it is not held twice

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Kind = Literal[
    "number", "mixed", "date", "vector", "signal", "category", "events", "words", "pixels"
]
# A cell of a column that holds numbers and codes: its value as each.
MIXED = np.dtype([("number", np.float64), ("category", object)])


@dataclass(frozen=True)
class Sequences:
    """Sequences are slices of `values`, which may overlap and differ in length."""

    values: NDArray[Any]
    starts: Indices
    lengths: Indices

    @classmethod
    def packed(cls, values: NDArray[Any], lengths: Indices) -> "Sequences":
        """Return sequences that lie end to end in `values`."""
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
        """Return the last `steps` values of each row, padded in front where it is shorter."""
        indices = (self.starts + self.lengths - steps)[:, None] + np.arange(steps)
        inside = indices >= self.starts[:, None]
        matrix = np.full(indices.shape, padding, dtype=self.values.dtype)
        matrix[inside] = self.values[indices[inside]]
        return matrix

    def flat(self) -> tuple[Indices, NDArray[Any]]:
        """Return each value's row, and the values of all sequences end to end."""
        rows = np.repeat(np.arange(len(self)), self.lengths)
        shifts = self.starts - (np.cumsum(self.lengths) - self.lengths)
        return rows, self.values[np.arange(len(rows)) + shifts[rows]]

    def chunks(self, max_values: int = 2**21) -> Iterator["Sequences"]:
        """Yield chunks of rows, as overlapping windows take far more room than their readings."""
        rows = max(1, max_values // int(self.lengths.max(initial=1)))
        return (self[start : start + rows] for start in range(0, max(len(self), 1), rows))


# An array with a first axis of rows, or Sequences. Missing is NaN among numbers, and "" in text.
Values = Any
Columns = Mapping[str, Values]


class LazyColumns(Columns):
    """This mapping builds a column on each access, so that a large table is not held twice."""

    def __init__(self, loaders: Mapping[str, Callable[[], Values]]) -> None:
        self._loaders = loaders

    def __getitem__(self, name: str) -> Values:
        return self._loaders[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


class BlockColumns(Columns):
    """These columns can read several of their numbers at once, which is quicker for few rows."""

    @abstractmethod
    def block(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Return number columns as `[columns, rows]`."""


class StackedColumns(BlockColumns):
    """These number columns are the rows of one array, which `rows` gives by name."""

    def __init__(self, rows: Mapping[str, int], array: NDArray[np.float64]) -> None:
        self._rows, self._array = rows, array

    def __getitem__(self, name: str) -> Values:
        return self._array[self._rows[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def block(self, names: Sequence[str]) -> NDArray[np.float64]:
        indices = np.fromiter(map(self._rows.__getitem__, names), np.intp, len(names))
        return self._array.take(indices, axis=0)


def stack_columns(columns: Columns, names: Sequence[str]) -> NDArray[np.float64]:
    """Return a copy of number columns as `[columns, rows]`."""
    if isinstance(columns, BlockColumns):
        return columns.block(names)
    return np.array([columns[name] for name in names], dtype=np.float64)


@dataclass(frozen=True)
class Table:
    """A column is one feature, and a row is one example: a file's row, a window or a trace."""

    columns: Columns
    kinds: Mapping[str, Kind]
    labels: NDArray[Any]  # the names of classes, or numbers as `[rows, columns]`
    groups: Indices | None = None  # each row's group, if some share one; -1 is for none
    times: NDArray[np.float64] | None = None  # when each row begins, if that is known
    recordings: Indices | None = None  # that each window is cut from
    by_people: bool = False  # whether `groups` are people or the like, with several rows each
    interval: float | None = None  # between the readings of a window, if it is regular
    overlap: int = 1  # the most windows that one reading is in
    naive: NDArray[Any] | None = None  # a forecast's baselines, as `[rows, 2, horizons]`
    weights: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def latest(self) -> NDArray[Any] | None:
        """Return the label's last value in each window of a forecast."""
        return None if self.naive is None else self.naive[:, 0, 0]


@memoise_last
def names_by_kind(kinds: Mapping[str, Kind]) -> dict[Kind, list[str]]:
    return {kind: [name for name in kinds if kinds[name] == kind] for kind in set(kinds.values())}


def select_rows(columns: Columns, rows: Indices) -> Columns:
    return LazyColumns({name: partial(lambda name: columns[name][rows], name) for name in columns})


def select_columns(columns: Columns, names: Sequence[str]) -> Columns:
    return LazyColumns({name: partial(columns.__getitem__, name) for name in names})


def rows_by_code(codes: Indices, count: int) -> list[Indices]:
    """Return, for each code below `count`, the rows that hold it, in order."""
    ends = np.cumsum(np.bincount(codes, minlength=count))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


def is_empty(values: Values) -> NDArray[np.bool_]:
    """Flag the rows of a column of numbers, words or sequences that have no value."""
    if isinstance(values, Sequences):
        rows, readings = values.flat()
        values = np.bincount(rows[~is_empty(readings)], minlength=len(values)) == 0
    elif values.dtype == MIXED:
        values = is_empty(values["number"]) & is_empty(values["category"])
    else:
        values = np.isnan(values) if values.dtype.kind == "f" else values == ""
    return np.asarray(values)
