"""Examples are single rows, windows of a recording or traces, and give each feature's values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices, factorize
from fedgen_app.common.memo import memoise_last
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.plan import Plan, PlannedColumn
from fedgen_app.datasets.rows.forecasts import clock
from fedgen_app.datasets.rows.label_values import Labels, has_label
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.times import read_times
from fedgen_app.datasets.table import MIXED, BlockColumns, Kind, Sequences, Table, Values

NUMERIC = ("number", "log", "boolean", "elapsed")


@dataclass(frozen=True)
class Examples:
    """Example `i` is the rows `order[starts[i] : starts[i] + lengths[i]]`."""

    records: Records
    order: Indices
    starts: Indices
    lengths: Indices
    labels: Labels
    naive: NDArray[Any] | None = None  # as in a Table

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, indices: Any) -> "Examples":
        parts = (self.starts[indices], self.lengths[indices], self.labels[indices])
        naive = None if self.naive is None else self.naive[indices]
        return Examples(self.records, self.order, *parts, naive)

    @cached_property
    def classes(self) -> Indices:
        """Number each example's class, its event flag, or its side of the median quantity."""
        if self.labels.ndim == 1:
            return factorize(self.labels)[1]
        values = self.labels[:, -1]
        return np.unique_inverse(values > np.median(values))[1]

    def last_values(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return each example's last present value, of `values` in the order of the records."""
        return last_present(values[self.order], self.starts, self.lengths)

    @property
    def first_rows(self) -> Indices:
        return self.order[self.starts]

    @cached_property
    def last_rows(self) -> Indices:
        return self.order[self.starts + self.lengths - 1]

    @cached_property
    def _are_rows(self) -> bool:
        return bool(self.lengths.max(initial=1) == 1)

    @cached_property
    def _are_all_rows(self) -> bool:
        return np.array_equal(self.last_rows, np.arange(len(self.records)))

    def table(self, plan: Plan, data: DataSettings, groups: Indices | None = None) -> Table:
        columns = _ExampleColumns(self, layout := _layout(plan, data))
        return Table(columns, layout.kinds, self.labels, groups, naive=self.naive)

    def block(self, columns: Sequence[PlannedColumn]) -> NDArray[np.float64]:
        """Return columns of the kind `number` as `[columns, examples]`."""
        if self._are_rows and _are_in_files(columns):
            return self.records.read_block(columns, self.last_rows)
        return np.array([self.values(column, "number") for column in columns], dtype=np.float64)

    def values(self, column: PlannedColumn, kind: Kind) -> Values:
        if column.type == "elapsed":
            times = self.records.gather(read_times, self.order)
            log_gaps = np.log1p(np.diff(times, prepend=times[:1]).clip(min=0))
            log_gaps[self.starts] = 0
            return Sequences(log_gaps, self.starts, self.lengths)
        if column.type == "clock":
            return clock(self.records.gather(read_times, self.last_rows))
        read = partial(self.records.read, column.name, column.type, parsing=column.parsing)
        if kind in ("signal", "events") and column.type not in ("list", "tokens", "vector"):
            return Sequences(read(self.order), self.starts, self.lengths)
        if self._are_rows or kind not in ("number", "mixed", "date", "category", "words"):
            return read(None if self._are_all_rows else self.last_rows)
        return last_present(read(self.order), self.starts, self.lengths)


@memoise_last
def _are_in_files(columns: Sequence[PlannedColumn]) -> bool:
    return all(column.type != "elapsed" for column in columns)


class _Layout:
    """This looks up a plan's columns by name, once for all clients."""

    def __init__(self, plan: Plan, data: DataSettings) -> None:
        self.columns = {column.name: column for column in plan.columns}
        self.kinds = {column.name: feature_kind(column, data) for column in plan.columns}
        self.select = cache(lambda *names: [self.columns[name] for name in names])


_layout = memoise_last(_Layout)


class _ExampleColumns(BlockColumns):
    """This mapping builds a column on each access, so that a large table is not held twice."""

    def __init__(self, examples: Examples, layout: _Layout) -> None:
        self._examples, self._layout = examples, layout

    def __getitem__(self, name: str) -> Values:
        return self._examples.values(self._layout.columns[name], self._layout.kinds[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.columns)

    def __len__(self) -> int:
        return len(self._layout.columns)

    def block(self, names: Sequence[str]) -> NDArray[np.float64]:
        return self._examples.block(self._layout.select(*names))


def feature_kind(column: PlannedColumn, data: DataSettings) -> Kind:
    if column.type in NUMERIC:
        return "signal" if column.per_step else "number"
    kinds: dict[str, Kind] = {
        "category": "events" if column.per_step else "category",
        "mixed": "mixed",
        "date": "date",
        "vector": "vector",
        "clock": "vector",
        "list": "signal",
        "tokens": "events",
        "text": "vector" if data.text.model else "words",
        "image": "vector" if data.image.model else "pixels",
    }
    return kinds[column.type]


def is_present(values: NDArray[Any]) -> NDArray[np.bool_]:
    if values.ndim > 1:
        return has_label(values)
    if values.dtype == MIXED:
        return is_present(values["number"]) | is_present(values["category"])
    return values != "" if values.dtype == object else ~np.isnan(values)


def last_present(values: NDArray[Any], starts: Indices, lengths: Indices) -> NDArray[Any]:
    """Return each case's last present value, since an attribute is often on only one row."""
    latest = np.maximum.accumulate(np.where(is_present(values), np.arange(len(values)), -1))
    ends = starts + lengths - 1
    return values[np.where(latest[ends] >= starts, latest[ends], ends)]
