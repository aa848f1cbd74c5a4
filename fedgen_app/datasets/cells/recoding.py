"""Changing a file's cells, as `recode` and `fill-down` say."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgen_app.common.normalize import normalize_text, value_key
from fedgen_app.config.data import Reading
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.numbers import compact
from fedgen_app.datasets.files.sheet import Sheet


def recoded(
    sheet: Sheet, columns: Mapping[str, Mapping[str, str | None]], rows: NDArray[np.bool_]
) -> Sheet:
    """Replace values in those `rows`, all at once, so that two may swap. None is missing."""
    for name, replacements in columns.items():
        if (column := Column(sheet, name, Reading())).is_absent:
            continue
        texts, codes = column.distinct
        old = texts.to_pylist()
        new = [_replacement(text, replacements) for text in old]
        choices = pa.array([text or None for text in [*old, *new]], pa.string())
        cells = choices.take(codes + rows * len(old))
        place = sheet.table.column_names.index(column.name)
        cells = compact(cells)[0] if column.is_numeric else cells
        cells = cells.fill_null(np.nan) if cells.type == pa.float64() else cells
        sheet = replace(sheet, table=sheet.table.set_column(place, column.name, cells))
    return sheet


def filled_down(sheet: Sheet, names: Sequence[str]) -> Sheet:
    for column in (Column(sheet, name, Reading()) for name in names):
        if not column.is_absent:
            is_empty = pc.is_null(column.cells, nan_is_null=True).to_numpy()
            above = np.maximum.accumulate(np.where(is_empty, 0, np.arange(len(sheet))))
            place, cells = sheet.table.column_names.index(column.name), column.cells.take(above)
            sheet = replace(sheet, table=sheet.table.set_column(place, column.name, cells))
    return sheet


def _replacement(text: str, replacements: Mapping[str, str | None]) -> str | None:
    """Match a value as it is spelt or, failing that, in any letter case and number format."""
    for form in (normalize_text, value_key):
        for old, new in replacements.items():
            if form(old) == form(text):
                return new
    return text
