"""Process a small table's number columns as one array, with the same results as one by one.

With few rows, calling numpy for every column costs far more than the arithmetic.
"""

from collections.abc import Sequence

import numpy as np

from fedgen_app.datasets.features.base import Context, Feature, Inputs, Statistics, as_divisor
from fedgen_app.datasets.features.numeric import Number, bounded, describe_block
from fedgen_app.datasets.features.robust import Matrix
from fedgen_app.datasets.table import Columns, Table

MAX_CELLS = 2**20  # a larger table goes column by column, so that it is not held twice


def describe_numbers(table: Table, context: Context) -> dict[str, Statistics]:
    names = [name for name, kind in table.kinds.items() if kind == "number"]
    if (block := _block(table.columns, names)) is None:
        return {}
    return dict(zip(names, describe_block(block, context), strict=True))


def prepare_numbers(features: Sequence[Feature], columns: Columns) -> dict[str, Inputs]:
    """Encode the number features that are one input each."""
    numbers = [each for each in features if type(each) is Number and not each.marks_missing]
    names = [each.name for each in numbers]
    if (block := _block(columns, names)) is None:
        return {}
    means, scales = np.array([(*each.mean, *each.scale) for each in numbers]).T[..., None]
    limits = numbers[0].compresses_tails, numbers[0].clip_at
    inputs = bounded((block - means) / as_divisor(scales), *limits)
    return dict(zip(names, inputs[..., None], strict=True))


def _block(columns: Columns, names: list[str]) -> Matrix | None:
    """Stack the columns as `[columns, rows]`, unless there are none or too many cells."""
    if not (names and 0 < len(names) * len(columns[names[0]]) <= MAX_CELLS):
        return None
    return np.array([columns[name] for name in names], dtype=np.float64)
