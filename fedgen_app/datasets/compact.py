"""Holding what thousands of sites tell of their columns. As objects, it would outweigh the rows."""

from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from math import isnan
from typing import Any, TypeVar

import numpy as np

from fedgen_app.common import limits
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.features.robust import MOST_BINS

Value = TypeVar("Value", bound=Hashable)


@lru_cache(maxsize=2 * limits.COLUMNS)
def shared(value: Value) -> Value:
    """An equal one that is held already, if there is one."""
    return value


def shared_mapping(mapping: Mapping[str, Value]) -> Mapping[str, Value]:
    return _as_dict(tuple(mapping.items()))


@lru_cache(maxsize=16)
def _as_dict(items: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    return dict(items)


class PackedStatistics(Mapping[str, Statistics]):
    """Those of a column of single numbers are one row of an array."""

    def __init__(self, by_name: Mapping[str, Statistics]) -> None:
        self._places = shared_mapping({name: place for place, name in enumerate(by_name)})
        self._others = {name: each for name, each in by_name.items() if not _is_plain(each)}
        plain = [
            Statistics(mean=[0], variance=[0]) if name in self._others else by_name[name]
            for name in by_name
        ]
        width = max((len(each.quantiles) for each in plain), default=0)
        self._figures = np.array(
            [
                [
                    *(each.missing, each.count, each.outliers, each.codes),
                    *each.mean,
                    *each.variance,
                    *each.quantiles,
                    *[np.nan] * (width - len(each.quantiles)),
                ]
                for each in plain
            ]
        )

    def __getitem__(self, name: str) -> Statistics:
        if name in self._others:
            return self._others[name]
        missing, count, outliers, codes, mean, variance, *edges = self._figures[
            self._places[name]
        ].tolist()
        told = [each for each in edges if each == each] if isnan(sum(edges)) else edges
        return Statistics(
            missing, int(count), [mean], [variance], {}, 0, 0, int(outliers), told, int(codes)
        )

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def _is_plain(told: Statistics) -> bool:
    is_single = len(told.mean) == len(told.variance) == 1 and len(told.quantiles) < MOST_BINS
    is_exact = all(0 <= each < 2**53 for each in (told.count, told.outliers, told.codes))
    return is_single and is_exact and not (told.counts or told.longest or told.average_length)
