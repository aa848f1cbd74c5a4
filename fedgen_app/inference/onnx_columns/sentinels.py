"""Decide from training alone which values stand for a missing one.

`predict` also looks for gaps among a file's values, which a graph cannot do for a single row.
"""

import math

import numpy as np

from fedgen_app.common.normalize import as_number
from fedgen_app.datasets.cells.sentinels import FAR, FAR_ABOVE, NINES
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.table import DAY
from fedgen_app.inference.onnx_columns.graph import Value
from fedgen_app.inference.onnx_columns.inputs import RawColumn

PLAUSIBLE_DATES = np.array(["1901-01-02", "2099-01-01"], "datetime64[s]").astype(float)


def sentinels_of(column: RawColumn) -> list[float]:
    """Return the codes that training found, and those such as -999 that are far from its values."""
    if not column.has_sentinels:
        return []
    found, feature = set(column.parsing.sentinels), column.feature
    if isinstance(feature, Mixed) and feature.category and not column.parsing.codes:
        numbers = (as_number(each) for each in feature.category.values if "," not in each)
        found |= {each for each in numbers if each is not None}
    if column.type in ("number", "log", "mixed") and column.parsing.finds_sentinels:
        found |= {each for each in NINES if _is_far(column, each)}
    return sorted(found)


def are_placeholder_dates(seconds: Value, column: RawColumn) -> Value:
    """Flag dates such as 1900-01-01, 1970-01-01 and 9999-12-31 that are far from training."""
    (first, last), number = PLAUSIBLE_DATES, column.number
    is_customary = (abs(seconds) < float(DAY)) | (seconds < first) | (seconds > last)
    return is_customary & (abs(seconds - number.mean[0]) > FAR * max(number.scale[0], float(DAY)))


def _is_far(column: RawColumn, code: float) -> bool:
    typical, (factor, offset) = column.parsing.magnitude, column.conversion(column.sections[0])
    if code > 0 and typical is not None and math.log10(code) < typical + 1:
        return False
    value = code * factor + offset
    value = math.copysign(math.log1p(abs(value)), value) if column.type == "log" else value
    mean, scale = column.number.mean[0], column.number.scale[0]
    return not mean - FAR * scale <= value <= mean + FAR_ABOVE * scale
