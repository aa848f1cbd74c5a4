"""Apply the settings `recode` and `fill-down` to a file's cells."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.arrays import Flags
from fedgen_app.common.normalize import normalize_text, value_key
from fedgen_app.config.data import ReadSettings
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.numbers import cast_if_numeric
from fedgen_app.datasets.files.sheet import Sheet

Replacements = Mapping[str, str | None]


def apply_recode(sheet: Sheet, columns: Mapping[str, Replacements], rows: Flags) -> Sheet:
    """Replace values in those `rows`, all at once, so that two may swap. None is missing."""
    for name, replacements in columns.items():
        if (column := Column(sheet, name, ReadSettings())).is_absent:
            continue
        texts, codes = column.distinct
        old = texts.to_pylist()
        new = [_replacement(text, replacements) for text in old]
        choices = pa.array([text or None for text in [*old, *new]], pa.string())
        cells = choices.take(codes + rows * len(old))
        cells = cast_if_numeric(cells)[0] if column.is_numeric else cells
        cells = cells.fill_null(np.nan) if cells.type == pa.float64() else cells
        sheet = sheet.with_column(column.name, cells)
    return sheet


def apply_fill_down(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """Fill each empty cell of those columns with the nearest value above it."""
    for column in (Column(sheet, name, ReadSettings()) for name in names):
        if not column.is_absent:
            is_empty = pc.is_null(column.cells, nan_is_null=True).to_numpy()
            above = np.maximum.accumulate(np.where(is_empty, 0, np.arange(len(sheet))))
            sheet = sheet.with_column(column.name, column.cells.take(above))
    return sheet


def _replacement(text: str, replacements: Replacements) -> str | None:
    """Match a value exactly or, failing that, in any letter case and number format."""
    for key in (normalize_text, value_key):
        for old, new in replacements.items():
            if key(old) == key(text):
                return new
    return text
