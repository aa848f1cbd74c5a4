"""Count a site's rows into bins, so that one row or person moves the counts by at most 1."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, FiniteFloat

from fedgen_app.common.arrays import Array, factorize
from fedgen_app.common.normalize import BOOLEANS, value_key
from fedgen_app.config.data import DataSettings, TaskName
from fedgen_app.datasets.cells.sentinels import NINES
from fedgen_app.datasets.features.categorical import BUCKETS, bucket_of
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.private.plans import private_plan
from fedgen_app.datasets.table import Table

# A census has bins for empty cells, for words, for each digit, and then for each power of 4.
EMPTY, WORD, ZERO = range(3)
DIGITS = np.arange(10)
NUMBERS = ZERO + len(DIGITS)
_POWERS = 4.0 ** np.arange(-8, 21)
CENSUS_EDGES = np.concatenate([-_POWERS[::-1], _POWERS])
LONGEST_CLASS, SYMBOLS = 64, 257  # in bytes; a last symbol ends the name


class Histogram(BaseModel):
    """`edges` has a bin for missing numbers, and then one below, between and above the edges.

    `values` and `labels` have one for empty cells, for each of the `buckets`, and for the rest.
    """

    kind: Literal["rows", "classes", "census", "buckets", "edges", "values", "labels"]
    column: str = ""
    buckets: list[int] = []
    edges: list[FiniteFloat] = []
    type: Literal["number", "log"] = "number"
    by_event: bool = False  # whether censored rows come first, and events in bins of their own

    @property
    def size(self) -> int:
        sizes = {"rows": 1, "census": NUMBERS + len(CENSUS_EDGES) + 1, "edges": len(self.edges) + 2}
        sizes |= dict.fromkeys(["values", "labels"], len(self.buckets) + 2)
        return sizes.get(self.kind, BUCKETS) * (1 + self.by_event)


class Reader:
    """This reads the columns that histograms name, from one split's rows."""

    def __init__(self, table_under: Callable[[Plan], Table], data: DataSettings) -> None:
        self._table_under, self._data = table_under, data
        self._task: TaskName = "survival" if data.duration else "classification"
        self.table = table_under(private_plan({}, self._task))

    def bins(self, histogram: Histogram) -> Array:
        kind, name = histogram.kind, histogram.column
        if kind == "rows":
            return np.zeros(len(self.table), np.int64)
        if kind == "classes":
            keys, codes = factorize(self.table.labels)
            return np.array([class_bucket(key, self._data) for key in keys], np.int64)[codes]
        if kind in ("values", "labels"):
            return self._listed_bins(histogram)
        if kind == "buckets":
            values, codes = factorize(self._read(name, "category"))
            return np.array(list(map(bucket_of, values)), np.int64)[codes]
        numbers = self._read(name, histogram.type, NINES)
        if kind == "census":
            bins = NUMBERS + CENSUS_EDGES.searchsorted(numbers, "right")
            is_digit = np.isin(numbers, DIGITS)
            bins[is_digit] = ZERO + numbers[is_digit]
            is_word = np.isnan(self._read(name, histogram.type)) & (
                self._read(name, "category") != ""
            )
            return np.select([is_word, np.isnan(numbers)], [WORD, EMPTY], bins)
        bins = np.where(
            np.isnan(numbers), 0, 1 + np.searchsorted(histogram.edges, numbers, "right")
        )
        return (
            bins + (self.table.labels[:, 1] > 0) * (histogram.size // 2)
            if histogram.by_event
            else bins
        )

    def _listed_bins(self, histogram: Histogram) -> Array:
        is_label, bins = histogram.kind == "labels", {b: i for i, b in enumerate(histogram.buckets)}
        cells = self.table.labels if is_label else self._read(histogram.column, "category")
        values, codes = factorize(cells)
        buckets = (label_bucket(e, self._data) if is_label else bucket_of(e) for e in values)
        found = np.array([1 + bins.get(each, len(histogram.buckets)) for each in buckets], np.int64)
        return found[codes] * (cells != "")

    def _read(self, name: str, kind: str, sentinels: tuple[float, ...] = ()) -> Array:
        plan = private_plan({name: kind}, self._task, {name: sentinels})
        return np.asarray(self._table_under(plan).columns[name])


def row_shares(people: Array | None, rows: int) -> Array:
    """Weigh the rows so that each person's add up to 1."""
    if people is None:
        return np.ones(rows)
    _, codes, counts = np.unique(people, return_inverse=True, return_counts=True)
    return 1 / counts[codes]


def count_bins(readers: Sequence[Reader], histograms: Sequence[Histogram]) -> Array:
    """Return the histograms end to end, over the root of their number."""
    parts = [np.zeros(each.size) for each in histograms]
    for reader in readers:
        shares = row_shares(reader.table.groups, len(reader.table))
        for part, histogram in zip(parts, histograms, strict=True):
            part += np.bincount(reader.bins(histogram), shares, histogram.size)
    return np.concatenate(parts) / len(histograms) ** 0.5


def class_bucket(name: str, data: DataSettings) -> int:
    return bucket_of(value_key(name, data.match_case))


def label_bucket(name: str, data: DataSettings) -> int:
    """Return a class's bucket, which every spelling of a yes or a no shares."""
    answer = BOOLEANS.get(value_key(name))
    return class_bucket(name if answer is None else str(int(answer)), data)


def count_letters(tables: Iterable[Table], buckets: Sequence[int], data: DataSettings) -> Array:
    """Count the bytes at each place of each class in these buckets, over the root of its length."""
    counts = np.zeros((len(buckets), LONGEST_CLASS, SYMBOLS))
    for table in tables:
        names, codes = factorize(table.labels)
        weights = np.bincount(codes, row_shares(table.groups, len(table)), len(names))
        for name, weight in zip(names, weights, strict=True):
            if (bucket := class_bucket(name, data)) in buckets:
                symbols = [*name.encode(errors="replace"), SYMBOLS - 1][:LONGEST_CLASS]
                counts[buckets.index(bucket), range(len(symbols)), symbols] += (
                    weight / len(symbols) ** 0.5
                )
    return counts.ravel()


def spell(counts: Array, buckets: Sequence[int], data: DataSettings) -> list[str | None]:
    """Read each class's name from `count_letters`. Its bucket shows if noise has garbled it."""
    names: list[str | None] = []
    for bucket, symbols in zip(
        buckets, counts.reshape(len(buckets), -1, SYMBOLS).argmax(2), strict=True
    ):
        letters = symbols[: np.argmax(symbols == SYMBOLS - 1)].tolist()
        name = bytes(letters).decode(errors="replace")
        names.append(name if name and class_bucket(name, data) == bucket else None)
    return names
