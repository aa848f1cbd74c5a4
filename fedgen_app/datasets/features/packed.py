"""Store the column statistics of thousands of sites compactly, or they outweigh the rows."""

from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from math import isnan
from typing import Any, TypeVar

import numpy as np

from fedgen_app.common import limits
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.features.robust import MAX_BINS

Value = TypeVar("Value", bound=Hashable)


@lru_cache(maxsize=2 * limits.COLUMNS)
def interned(value: Value) -> Value:
    """Return an equal object that is already in memory, or else `value`."""
    return value


def interned_mapping(mapping: Mapping[str, Value]) -> Mapping[str, Value]:
    return _as_dict(tuple(mapping.items()))


@lru_cache(maxsize=16)
def _as_dict(items: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    return dict(items)


class PackedStatistics(Mapping[str, Statistics]):
    """This mapping stores the statistics of each scalar column as one row of an array."""

    def __init__(self, by_name: Mapping[str, Statistics]) -> None:
        self._indices = interned_mapping({name: index for index, name in enumerate(by_name)})
        self._others = {name: each for name, each in by_name.items() if not _is_scalar(each)}
        placeholder = Statistics(mean=[0], variance=[0])
        scalars = [placeholder if name in self._others else by_name[name] for name in by_name]
        width = max((len(each.quantiles) for each in scalars), default=0)
        rows = [
            [each.missing, each.count, each.outliers, each.codes, *each.mean, *each.variance]
            + each.quantiles
            + [np.nan] * (width - len(each.quantiles))
            for each in scalars
        ]
        self._array = np.array(rows)

    def __getitem__(self, name: str) -> Statistics:
        if name in self._others:
            return self._others[name]
        row = self._array[self._indices[name]].tolist()
        missing, count, outliers, codes, mean, variance, *edges = row
        quantiles = [each for each in edges if not isnan(each)] if isnan(sum(edges)) else edges
        return Statistics(
            missing, int(count), [mean], [variance], {}, 0, 0, int(outliers), quantiles, int(codes)
        )

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


def _is_scalar(stats: Statistics) -> bool:
    is_single = len(stats.mean) == len(stats.variance) == 1 and len(stats.quantiles) < MAX_BINS
    is_exact = all(0 <= each < 2**53 for each in (stats.count, stats.outliers, stats.codes))
    return is_single and is_exact and not (stats.counts or stats.longest or stats.average_length)
