"""A small table's number columns as one array, with the figures that each would get by itself.

With few rows, calling numpy for every column costs far more than the arithmetic.
"""

from collections.abc import Sequence

import numpy as np

from fedgen_app.datasets.features.base import Context, Feature, Inputs, Statistics
from fedgen_app.datasets.features.numeric import Matrix, Number, bounded
from fedgen_app.datasets.table import Columns, Table

MOST_NUMBERS = 2**20  # a larger table goes column by column, so that it is not held twice


def describe_numbers(table: Table, context: Context) -> dict[str, Statistics]:
    """Of the columns that lack no value."""
    names = [name for name, kind in table.kinds.items() if kind == "number"]
    block = _block(table.columns, names)
    if block is None or not context.enough(np.ones(len(table), dtype=bool)):
        return {}
    means, variances = block.mean(axis=1).tolist(), block.var(axis=1).tolist()
    return {
        name: Statistics(0.0, len(table), [mean], [variance])
        for name, mean, variance in zip(names, means, variances, strict=True)
        if mean == mean
    }


def prepare_numbers(features: Sequence[Feature], columns: Columns) -> dict[str, Inputs]:
    """Of the features that are one input each."""
    numbers = [each for each in features if type(each) is Number and not each.marks_missing]
    names = [each.name for each in numbers]
    if (block := _block(columns, names)) is None:
        return {}
    means, scales = np.array([(*each.mean, *each.scale) for each in numbers]).T[..., None]
    return dict(zip(names, bounded((block - means) / scales)[..., None], strict=True))


def _block(columns: Columns, names: list[str]) -> Matrix | None:
    """`[columns, rows]`"""
    if not (names and 0 < len(names) * len(columns[names[0]]) <= MOST_NUMBERS):
        return None
    return np.array([columns[name] for name in names], dtype=np.float64)
