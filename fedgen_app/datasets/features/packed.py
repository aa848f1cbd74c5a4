"""Store the column statistics of thousands of sites compactly, or they outweigh the rows."""

from collections.abc import Callable, Hashable, Iterator, KeysView, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from math import isnan
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common import limits
from fedgen_app.datasets.features.base import CODE_BITS, Statistics
from fedgen_app.datasets.features.robust import MAX_BINS, Matrix

Value = TypeVar("Value", bound=Hashable)
# A scalar column's missing share, count, outliers, codes, mean, variance and any quantiles.
Row = list[float]

FIELDS, MIN_STACKED_SITES, MIN_COLUMNS_AS_ROWS = 6 + MAX_BINS - 1, 32, 32
_PLACEHOLDER, _PADDING = [0.0] * 6, [np.nan] * FIELDS
_last_mapping: list[Mapping[str, Any]] = [{}]


@lru_cache(maxsize=2 * limits.COLUMNS)
def interned(value: Value) -> Value:
    """Return an equal object that is already in memory, or else `value`."""
    return value


def interned_mapping(mapping: Mapping[str, Value]) -> Mapping[str, Value]:
    if mapping != _last_mapping[0] or [*mapping] != [*_last_mapping[0]]:  # quicker than hashing
        _last_mapping[0] = _as_dict(tuple(mapping.items()))
    return _last_mapping[0]


@lru_cache(maxsize=16)
def _as_dict(items: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    return dict(items)


@lru_cache(maxsize=16)
def _positions(*names: str) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


class PackedStatistics(Mapping[str, Statistics]):
    """This mapping stores the statistics of each scalar column as one row of an array."""

    def __init__(self, by_name: Mapping[str, Row | Statistics]) -> None:
        self._indices, self._others = _positions(*by_name), dict[str, Statistics]()
        rows = [e if isinstance(e, list) else self._row(name, e) for name, e in by_name.items()]
        self._array = _as_array(rows)

    def _row(self, name: str, stats: Statistics) -> Row:
        if not _is_scalar(stats):
            self._others[name] = stats
            return _PLACEHOLDER
        counts = stats.count, stats.outliers, stats.codes
        return [stats.missing, *counts, *stats.mean, *stats.variance, *stats.quantiles]

    @classmethod
    def of_scalars(cls, names: Sequence[str], scalars: "Scalars") -> "PackedStatistics":
        if not scalars.counts.all():
            return cls(dict(zip(names, scalars.shared(), strict=True)))
        packed = cls.__new__(cls)
        packed._indices, packed._others = _positions(*names), {}
        packed._array = _trimmed(scalars._array)
        return packed

    def __getitem__(self, name: str) -> Statistics:
        if name in self._others:
            return self._others[name]
        return _unpack(self._array[self._indices[name]].tolist())

    def unpacked(self) -> dict[str, Statistics]:
        rows = map(_unpack, self._array.tolist())
        return dict(zip(self._indices, rows, strict=True)) | self._others

    @property
    def scalars(self) -> "Scalars":
        """Return an entry for each column. One that is not scalar has a count of 0."""
        return Scalars(self._array)

    def as_sent(self) -> Mapping[str, Row | Statistics]:
        """Give a wide table's scalar columns as rows, since the fields' names cost the most."""
        if len(self) < MIN_COLUMNS_AS_ROWS:
            return self.unpacked()
        rows = self._array.tolist()
        for index in np.flatnonzero(np.isnan(self._array[:, -1])):
            rows[index][6:] = [each for each in rows[index][6:] if not isnan(each)]
        return dict(zip(self._indices, rows, strict=True)) | self._others

    def keys(self) -> KeysView[str]:
        return self._indices.keys()

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class Scalars(Sequence[Statistics]):
    """These are the statistics of many scalar columns or sites, with an array for each field."""

    def __init__(self, array: Matrix) -> None:
        self._array, self.quantiles = array, array[:, 6:]  # with NaN for padding
        self.missing, self.counts, self.outliers, self.codes, self.mean, self.variance = array.T[:6]

    def __getitem__(self, index: Any) -> Any:
        rows = self._array[index]
        return _unpack(rows.tolist()) if rows.ndim == 1 else Scalars(rows)

    def __iter__(self) -> Iterator[Statistics]:
        return map(_unpack, self._array.tolist())

    def __len__(self) -> int:
        return len(self._array)

    def shared(self) -> list[Statistics]:
        """Return the entries, of which one with a count of 0 tells only what is missing."""
        return [each if each.count else Statistics(missing=each.missing) for each in self]

    def are_valid(self, rows: int) -> NDArray[np.bool_]:
        """Flag the entries that have values and pass `Statistics.is_valid`."""
        edges = np.isfinite(self.quantiles).sum(axis=1)
        return np.asarray(
            np.isfinite(self._array[:, :6]).all(axis=1)
            & (edges + np.isnan(self.quantiles).sum(axis=1) == self.quantiles.shape[1])
            & (edges & (edges + 1) == 0)  # 0, 1, 3 or 7
            & (self.missing <= 1)
            & (self.missing >= 0)
            & (self.variance >= 0)
            & (self.codes < 2**CODE_BITS)
            & (self.counts > 0)
            & (np.maximum(self.counts, self.outliers) <= rows)
        )


def by_columns(sites: Sequence[Mapping[str, Statistics]]) -> Callable[[str], Sequence[Statistics]]:
    """Return a function that gives one column's statistics at every site."""
    packed = [each for each in sites if isinstance(each, PackedStatistics)]
    indices = packed[0]._indices if len(packed) == len(sites) >= MIN_STACKED_SITES else {}
    if not indices or any(each._indices is not indices for each in packed):
        return lambda name: [site[name] for site in sites]
    stacked = np.full((len(indices), len(packed), max(e._array.shape[1] for e in packed)), np.nan)
    for site, each in enumerate(packed):
        stacked[:, site, : each._array.shape[1]] = each._array
    others = {name for each in packed for name in each._others}
    return lambda name: (
        [site[name] for site in sites] if name in others else Scalars(stacked[indices[name]])
    )


def _trimmed(array: Matrix) -> Matrix:
    """Drop the padding that every column has."""
    used = np.flatnonzero(~np.isnan(array[:, 6:]).all(axis=0))
    return array[:, : 6 + used.max(initial=-1) + 1].copy()


def _as_array(rows: list[Row]) -> Matrix:
    """Raise unless each is the row of some `Statistics`, since a site may send anything."""
    lengths = set(map(len, rows)) or {6}
    if min(lengths) < 6 or (width := max(lengths)) > FIELDS:
        raise ValueError("a column has too few or too many statistics")
    if len(lengths) > 1:
        rows = [each + _PADDING[len(each) : width] for each in rows]
    array = np.fromiter(chain.from_iterable(rows), float, len(rows) * width).reshape(-1, width)
    counts = array[:, 1:4]
    if (counts != np.rint(counts).clip(0, 2**53)).any():
        raise ValueError("a count is no whole number")
    return array


def _unpack(row: Row) -> Statistics:
    missing, count, outliers, codes, mean, variance, *edges = row
    quantiles = [each for each in edges if not isnan(each)] if isnan(sum(edges)) else edges
    return Statistics(
        missing, int(count), [mean], [variance], {}, 0, 0, int(outliers), quantiles, int(codes)
    )


def _is_scalar(stats: Statistics) -> bool:
    is_single = len(stats.mean) == len(stats.variance) == 1 and len(stats.quantiles) < MAX_BINS
    is_exact = 0 <= stats.count | stats.outliers | stats.codes < 2**53
    return is_single and is_exact and not (stats.counts or stats.longest or stats.average_length)
