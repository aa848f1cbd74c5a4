"""Drop rows that are a table's layout and not its data: units under the header, and totals."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.arrays import Numbers
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.common.normalize import MISSING, MISSING_AMONG_NUMBERS
from fedgen_app.datasets.cells.numbers import read_numbers
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet, SheetBuilder

MAX_UNIT_ROWS, ROWS_COMPARED = 4, 40
TEXT_COLUMNS_SEARCHED, MAX_TOTALS = 3, 5_000
ROUNDING = 0.005  # by which a total may differ from the sum of rounded values
_VALUE = re.compile(r"[^\w]{0,2}\d[\d.,:/ TZ+-]*([eE][+-]?\d+)?[^\w]{0,2}")  # a number or a date
_CODE = re.compile(r"[A-Za-z]{0,2}[\d.]{2,}[A-Za-z]?")
_TOTAL_WORD = (
    r"(sub-?)?(totals?|totale|totaal|totaux|sums?|summe|gesamt(ergebnis)?|means?|averages?|avg)"
)
_TOTAL_STEMS = b"tota", b"sum", b"gesamt", b"mean", b"average", b"avg"
_TOTAL = re.compile(rf"(\S+ ){{0,3}}{_TOTAL_WORD}( \S+){{0,3}}:?", re.IGNORECASE)


def count_unit_rows(
    head: Sequence[Sequence[str]], names: Sequence[str], request: ReadRequest, notices: list[str]
) -> int:
    """Count the first rows under a header that describe the columns, as a row of units does."""
    count = 0
    while count < MAX_UNIT_ROWS and _describes_columns(head[count:], names, request):
        count += 1
    if count:
        notices.append(f"skipped {pluralize(count, 'row')} of units or notes under the header.")
    return count


def listed_rows_notices(count: int) -> list[str]:
    return [f"skipped {pluralize(count, 'row')} that data.skip-rows lists."] if count else []


def without_extra_rows(sheet: Sheet, request: ReadRequest) -> Sheet:
    """Drop totals, and from formats without a grid of text also units and `skip-rows`."""
    notices, dropped = list(sheet.notices), np.zeros(len(sheet), dtype=bool)
    if not sheet.is_grid:
        names = sheet.table.column_names
        dropped[: count_unit_rows(_as_texts(sheet, ROWS_COMPARED), names, request, notices)] = True
        if request.reading.skip_rows:
            listed = np.array([*map(request.skips, sheet.rows.tolist(), _as_texts(sheet, None))])
            notices += listed_rows_notices(int(listed.sum()))
            dropped |= listed
    if not request.by_cell and (totals := _find_totals(sheet)):
        rows = join_limited([str(sheet.rows[each]) for each in totals], 5)
        notices.append(f"skipped {pluralize(len(totals), 'row')} of totals: {rows}.")
        dropped[totals] = True
    if not dropped.any():
        return sheet
    builder = SheetBuilder(sheet.source, request)  # a column may be all numbers now
    for name, cells in zip(sheet.table.column_names, sheet.table.columns, strict=True):
        builder.add(name, cells.filter(~dropped).combine_chunks())
    rebuilt = builder.finish(sheet.rows[~dropped])
    marks = sorted({*sheet.marks, *rebuilt.marks})
    return replace(sheet, table=rebuilt.table, rows=rebuilt.rows, marks=marks, notices=notices)


def _describes_columns(
    rows: Sequence[Sequence[str]], names: Sequence[str], request: ReadRequest
) -> bool:
    """Tell whether the first row has words where the others have numbers, and none of theirs."""
    first = [cell.strip() for cell in rows[0]] if len(rows) > 1 else []
    # A dimensionless unit is written as 1.
    if not first or any(cell != "1" and _VALUE.fullmatch(cell) for cell in first):
        return False
    over_numbers, over_words = [], []
    columns = zip_longest(*rows[1:ROWS_COMPARED], fillvalue="")
    for name, cell, column in zip(names, first, columns, strict=False):
        below = [each for each in map(str.strip, column) if each.lower() not in MISSING]
        numbers = [bool(_VALUE.fullmatch(each)) for each in below]
        if any(numbers) and all(numbers[MAX_UNIT_ROWS - 1 :]) and not request.keeps_text(name):
            over_numbers.append(cell)
        elif cell.lower() not in MISSING_AMONG_NUMBERS:
            if cell in below[MAX_UNIT_ROWS - 1 :]:
                return False
            over_words.append(cell)
    units = [cell for cell in over_numbers if cell.lower() not in MISSING and cell != "1"]
    not_codes = [cell for cell in units if not _CODE.fullmatch(cell)]
    words = [cell for cell in not_codes if cell.lower() not in MISSING_AMONG_NUMBERS]
    if over_words:  # they may be data that the next few rows happen to lack
        return len(words) > 1 or (len(words) == 1 and len(rows) > ROWS_COMPARED / 2)
    return bool(words) or 0 < len(units) == len(not_codes)


def _as_texts(sheet: Sheet, count: int | None) -> list[list[str]]:
    """Return the first rows as text, with nothing for a cell that holds a list or an image."""
    columns = [
        cells.to_pylist() if cells.type in (pa.string(), pa.float64()) else [None] * len(cells)
        for cells in sheet.table[:count].columns
    ]
    rows = zip(*columns, strict=True)
    return [["" if cell is None or cell != cell else str(cell) for cell in row] for row in rows]


def _find_totals(sheet: Sheet) -> list[int]:
    """Find the rows that add up others. A word alone is no proof: "total" may be a category."""
    texts = [cells for cells in sheet.table.columns if cells.type == pa.string()]
    has_total_word = np.zeros(len(sheet), dtype=bool)
    for cells in texts[:TEXT_COLUMNS_SEARCHED]:
        # A search of the column's bytes is far quicker than one of its cells.
        letters = b"".join(bytes(chunk.buffers()[2] or b"") for chunk in cells.chunks).lower()
        if not any(stem in letters for stem in _TOTAL_STEMS):
            continue
        distinct = cells.unique()
        if len(distinct) > ROWS_COMPARED:
            distinct = distinct.filter(pc.match_substring_regex(distinct, f"(?i){_TOTAL_WORD}"))
        if words := [each for each in distinct.to_pylist() if each and _TOTAL.fullmatch(each)]:
            has_total_word |= pc.is_in(cells, pa.array(words)).to_numpy(zero_copy_only=False)
    if not 0 < has_total_word.sum() <= min(MAX_TOTALS, len(sheet) / 3):
        return [len(sheet) - 1] if _is_unnamed_total(sheet, texts) else []
    parsed = [read_numbers(cells.combine_chunks()).with_mark(None) for cells in texts]
    numeric = [each for each in parsed if 2 * np.isfinite(each).sum() > len(each)]
    if not (columns := [*sheet.numbers.values(), *numeric]):
        return []
    values, data_rows = np.column_stack(columns), np.flatnonzero(~has_total_word)
    sections = np.split(data_rows, np.flatnonzero(np.diff(data_rows) > 1) + 1)
    starts, overall = [each[0] for each in sections], _sums_and_means(values[data_rows])
    always_filled = [each for each in texts if not each.take(data_rows).null_count]
    found = []
    for row in np.flatnonzero(has_total_word).tolist():
        above = sections[max(int(np.searchsorted(starts, row)) - 1, 0)]
        is_outside = not data_rows[0] < row < data_rows[-1]
        is_incomplete = any(not cells[row].is_valid for cells in always_filled)
        if (
            _matches(values[row], overall)
            or _matches(values[row], _sums_and_means(values[above]))
            or (is_outside and (is_incomplete or _is_far_above(values[row], values[data_rows])))
        ):
            found.append(row)
    # Where most such rows are data, the others match by coincidence.
    return found if 2 * len(found) > has_total_word.sum() else []


def _is_unnamed_total(sheet: Sheet, texts: list[pa.ChunkedArray]) -> bool:
    """Tell whether the last row is the sum of the others, in two columns or beside empty cells."""
    sums = filled = 0
    for values in sheet.numbers.values():
        last, others = values[-1], values[:-1]
        filled += not np.isnan(last)
        if len(others) > 2 and abs(last) > abs(others[-1]) and abs(last) > abs(others[0]):
            total = others.sum()
            total = np.nansum(others) if np.isnan(total) else total
            sums += abs(last - total) <= 1e-6 * abs(total) and abs(last) > np.nanmax(abs(others))
    has_no_text = not any(cells[-1].is_valid for cells in texts)
    return bool(2 * sums >= filled and sums >= (1 if has_no_text and texts else 2))


def _sums_and_means(rows: Numbers) -> Numbers:
    """Return each column's sum and mean."""
    sums = np.nansum(rows, axis=0)
    return np.array([sums, sums / np.maximum(np.isfinite(rows).sum(axis=0), 1)])


def _matches(row: Numbers, summaries: Numbers) -> bool:
    nonzero = np.isfinite(row) & (row != 0)
    close = np.abs(summaries - row).min(axis=0) <= ROUNDING * np.abs(row)
    return bool(nonzero.any() and 2 * close[nonzero].sum() > nonzero.sum())


def _is_far_above(row: Numbers, others: Numbers) -> bool:
    """Tell whether a row is like a stale total, or a total that includes filtered rows."""
    above = np.abs(row) > 3 * np.nan_to_num(np.abs(others)).max(axis=0)
    return bool(2 * above.sum() >= np.isfinite(row).sum() > 0)
