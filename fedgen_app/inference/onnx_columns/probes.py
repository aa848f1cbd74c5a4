"""Make up rows that take every path through a graph: empty, unseen, extreme and oddly spelt."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from fedgen_app.common.arrays import Array
from fedgen_app.common.normalize import BOOLEANS, THOUSANDS
from fedgen_app.datasets.cells.measurements import PERCENT
from fedgen_app.datasets.features.categorical import UNNAMED, Category
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import CLIP_AT
from fedgen_app.inference.onnx_columns.inputs import RawColumn, RawInputs
from fedgen_app.inference.onnx_columns.sentinels import sentinels_of

MIN_ROWS, MAX_VALUES = 64, 100  # of a vocabulary
ORDINARY_PER_ODD = 3  # with fewer, `predict` might infer a unit from the odd cells
UNSEEN = "unseen (a+b)?"
MAX_LOG = 200
DATE_RANGE = np.array(["1902", "2098"], "datetime64[s]").astype(float)


def probe_rows(inputs: RawInputs) -> pd.DataFrame:
    """Return the rows, with the odd cells of different columns in different rows."""
    generator = np.random.default_rng(0)
    odd = [_odd_cells(each, generator) for each in inputs.columns]
    rows = max(MIN_ROWS, (1 + ORDINARY_PER_ODD) * max(map(len, odd)))
    columns = {}
    for column, own in zip(inputs.columns, odd, strict=True):
        cells = [*own, *_ordinary_cells(column, rows - len(own), generator)]
        # The last row is empty throughout.
        columns[column.name] = [*(cells[at] for at in generator.permutation(rows)), own[0]]
    if (name := inputs.client_column) and name not in columns:
        clients = {each.client or UNSEEN for column in inputs.columns for each in column.sections}
        columns[name] = generator.choice(sorted(clients), rows + 1).tolist()
    return pd.DataFrame(columns)


def feeds_of(rows: pd.DataFrame) -> dict[str, Array]:
    """Return the rows as a graph takes them."""
    arrays = {name: np.array(cells.tolist()) for name, cells in rows.items()}
    return {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in arrays.items()}


def _ordinary_cells(column: RawColumn, count: int, generator: np.random.Generator) -> list[Any]:
    if isinstance(column.feature, Category):
        return list(generator.choice(_named(column.feature) or [""], count).tolist())
    if column.type == "boolean":
        return list(generator.choice(["yes", "no"], count).tolist())
    return _cells_at(column, generator.normal(size=(count, _length(column))))


def _odd_cells(column: RawColumn, generator: np.random.Generator) -> list[Any]:
    """Return an empty cell, and then the others that need a rule of their own."""
    feature, parsing = column.feature, column.parsing
    old = [value for each in column.sections for value in column.recoding(each)]
    category = feature.category if isinstance(feature, Mixed) else feature
    known = _named(category) if isinstance(category, Category) else []
    known = generator.permutation(known)[:MAX_VALUES].tolist()
    cells: list[Any] = []
    if column.type == "boolean":
        known = list(BOOLEANS)
    elif column.type != "category":
        extremes = np.outer([-2 * CLIP_AT, -7, 7, 2 * CLIP_AT], np.ones(_length(column)))
        cells = _cells_at(column, extremes)
        cells += _written(column, np.outer(sentinels_of(column), np.ones(_length(column))))
        known = [each for each in known if not THOUSANDS.fullmatch(each)]  # ambiguous on its own
    if column.is_string:
        respelt = [f" {unicodedata.normalize('NFD', each.upper())} " for each in known]
        respelt = respelt if column.type != "mixed" else [f" {each} " for each in known]
        unseen = [UNSEEN] if parsing.lenient or column.type == "category" else []
        unseen = unseen if column.others is None else column.others[:MAX_VALUES]
        return ["", "N/A", *column.markers, *old, *known, *respelt, *unseen, *cells]
    codes = pd.to_numeric(pd.Series([*column.markers, *old], dtype=object), errors="coerce")
    return [*_written(column, np.outer([np.nan, *codes], np.ones(_length(column)))), *cells]


def _named(category: Category) -> list[str]:
    return [each for each in category.values if not each.startswith(UNNAMED)]


def _length(column: RawColumn) -> int:
    number = column.number
    return number.width - number.marks_missing if column.type == "vector" else 1


def _cells_at(column: RawColumn, scores: Array) -> list[Any]:
    """Return the cells that lie so many standard deviations from the mean."""
    number, length = column.number, _length(column)
    values = scores * number.scale[:length] + number.mean[:length]
    if column.type == "date":
        return _written(column, values.clip(*DATE_RANGE))
    if column.type == "log":
        values = np.sign(values) * np.expm1(np.abs(values).clip(max=MAX_LOG))
    factor, offset = column.conversion(column.sections[0])
    return _written(column, (values - offset) / (factor or 1))


def _written(column: RawColumn, values: Array) -> list[Any]:
    """Write `[cells, length]` as the column's files would."""
    if column.type == "date":
        return list(np.datetime_as_string(values[:, 0].astype("datetime64[s]")).tolist())
    if not column.is_string:
        return list((values if column.type == "vector" else values[:, 0]).tolist())
    unit, mark = column.parsing.unit, "," if column.reading.decimal == "comma" else "."
    numbers = values[:, 0] * (100 if unit == PERCENT else 1)
    # Three decimals could be thousands.
    texts = (np.format_float_positional(each, min_digits=4) for each in numbers)
    return [f"{each.replace('.', mark)} {unit}".strip() for each in texts]
