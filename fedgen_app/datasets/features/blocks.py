"""Process a small table's number columns as one array, with the same results as one by one.

With few rows, calling numpy for every column costs far more than the arithmetic.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fedgen_app.common.memo import memoise_last
from fedgen_app.datasets.features.base import Context, Feature, Inputs, Statistics, as_divisor
from fedgen_app.datasets.features.numeric import Number, bounded, describe_block
from fedgen_app.datasets.features.packed import PackedStatistics
from fedgen_app.datasets.features.robust import Matrix
from fedgen_app.datasets.table import MAX_BLOCK_CELLS, Columns, Table, names_by_kind, stack_columns


def describe_numbers(table: Table, context: Context) -> Mapping[str, Statistics]:
    names = names_by_kind(table.kinds).get("number", [])
    if (block := _block(table.columns, names)) is None:
        return {}
    return PackedStatistics.of_scalars(names, describe_block(block, context))


def prepare_numbers(features: Sequence[Feature], columns: Columns) -> tuple[list[str], Inputs]:
    """Encode the number features that are one input each, as their names and `[names, rows]`."""
    numbers, names, means, divisors = _scaling(features)
    if (block := _block(columns, names)) is None:
        return [], np.empty((0, 0), np.float32)
    limits = numbers[0].compresses_tails, numbers[0].clip_at
    return names, bounded((block - means) / divisors, *limits)


@memoise_last
def _scaling(features: Sequence[Feature]) -> tuple[list[Number], list[str], Matrix, Matrix]:
    numbers = [each for each in features if type(each) is Number and not each.marks_missing]
    pairs = np.array([(*each.mean, *each.scale) for each in numbers]).reshape(-1, 2)
    return numbers, [each.name for each in numbers], pairs[:, :1], as_divisor(pairs[:, 1:])


def _block(columns: Columns, names: list[str]) -> Matrix | None:
    """Stack the columns as `[columns, rows]`, unless there are none or too many cells."""
    if not (names and 0 < len(names) * len(columns[names[0]]) <= MAX_BLOCK_CELLS):
        return None
    return stack_columns(columns, names)
