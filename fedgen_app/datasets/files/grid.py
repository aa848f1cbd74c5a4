"""Read rows of text, as in a CSV file or a workbook: find the header, and check what follows."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import pluralize
from fedgen_app.common.normalize import MISSING, column_key
from fedgen_app.datasets.cells.numbers import CELLS_SNIFFED, MAX_EXACT_INTEGER, sniff_numbers
from fedgen_app.datasets.files import extra_rows
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet, SheetBuilder

Row = tuple[int, list[str]]  # its number, and its cells
# It parses all the rows from a given one on in bulk, with the flagged columns as numbers.
BodyParser = Callable[[int, list[bool]], Iterator[pa.RecordBatch]]

ROWS_SEARCHED, CELLS_SEARCHED = 100, 20_000
CELLS_PER_BATCH, MIN_BATCH_ROWS = 1_000_000, 1_000
_NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*")
_DIGITS = re.compile(r"\d+")


class NoHeaderError(FedGenError):
    """A file's first row looks like data, and no setting names its columns."""


def read_grid(
    source: str,
    rows: Iterator[Row],
    request: ReadRequest,
    defaults_to_point: bool,
    parse_body: BodyParser | None = None,
) -> Sheet:
    builder = SheetBuilder(source, request)
    rows = _skip_blank_rows(builder, _skip_listed_rows(builder, rows))
    head = list(islice(rows, extra_rows.ROWS_COMPARED + extra_rows.MAX_UNIT_ROWS + 1))
    if not head:
        return builder.finish([])
    if not _begins_with_header([cells for _, cells in head], request):
        head += islice(rows, ROWS_SEARCHED - len(head))
    header, first = _find_header(builder, [cells for _, cells in head])
    names = builder.name_columns(header)
    below = [cells for _, cells in head[first:]]
    first += extra_rows.count_unit_rows(below, names, request, builder.notices)
    if parse_body and head[first:] and not request.reading.skip_rows:
        start, sample = head[first][0], [cells for _, cells in head[first:][:CELLS_SNIFFED]]
        sniffed = [
            (False, False) if request.keeps_text(name) else sniff_numbers(cells)
            for name, cells in zip(names, zip_longest(*sample, fillvalue=""), strict=False)
        ]
        # Without a decimal point in sight, 1.234 further down could be either number.
        shows_point = any(point for _, point in sniffed)
        is_point = (shows_point or defaults_to_point) and request.reading.decimal != "comma"
        numeric = [is_plain and is_point for is_plain, _ in sniffed]
        for types in dict.fromkeys([tuple(numeric), (False,) * len(names)]):
            bulk = SheetBuilder(source, request)
            bulk.notices += builder.notices
            bulk.marks |= {"point"} if shows_point else set()
            with suppress(pa.ArrowInvalid):
                count = _add_batches(bulk, names, header, parse_body(start, list(types)))
                sheet = bulk.finish(start + np.arange(count), defaults_to_point)
                if not (any(types) and _may_be_misread(sheet)):
                    return replace(sheet, is_grid=True)
    body = _data_rows(builder, chain(head[first:], rows), header)
    numbers: list[int] = []
    size = max(CELLS_PER_BATCH // len(names), MIN_BATCH_ROWS)
    while (cells := _flatten_rows(islice(body, size), numbers)) is not None:
        for index, name in enumerate(names):
            builder.add(name, cells.take(np.arange(index, len(cells), len(names))))
    return replace(builder.finish(numbers, defaults_to_point), is_grid=True)


def _add_batches(
    builder: SheetBuilder, names: list[str], header: list[str], batches: Iterator[pa.RecordBatch]
) -> int:
    """Add whole columns and count the rows. Raise ArrowInvalid at a row that may not be data."""
    count = 0
    for batch in batches:
        columns = batch.columns
        first = pc.utf8_ltrim_whitespace(columns[0]) if columns[0].type == pa.string() else None
        if (
            len(columns) != len(names)
            or (first is not None and pc.any(pc.starts_with(first, "# ")).as_py())
            or _has_row(columns, header)
            or all(each.type == pa.string() and _has_any(each, header) for each in columns)
            or _has_row(columns, [""] * len(header))
        ):
            raise pa.ArrowInvalid("a comment, a header or an empty row lies among the rows")
        for name, cells in zip(names, columns, strict=True):
            builder.add(name, cells)
        count += batch.num_rows
    return count


def _may_be_misread(sheet: Sheet) -> bool:
    """Tell whether 1.234 may have been a thousand, or a long number may have lost digits."""
    return "comma" in sheet.marks or any(
        np.fmax.reduce(np.abs(values)) >= MAX_EXACT_INTEGER for values in sheet.numbers.values()
    )


def _has_any(column: pa.Array, texts: list[str]) -> bool:
    return bool(pc.any(pc.is_in(column, pa.array(texts))).as_py())


def _has_row(columns: Sequence[pa.Array], cells: Sequence[str]) -> bool:
    """Tell whether some row may equal `cells`. Among numbers, only a null is in doubt."""
    rows = np.ones(len(columns[0]), dtype=bool)
    for column, cell in zip(columns, map(str.strip, cells), strict=True):
        if column.type == pa.string():
            rows &= pc.equal(pc.utf8_trim_whitespace(column), cell).to_numpy(zero_copy_only=False)
        elif not _is_number(cell) or cell.lower() in MISSING:
            rows &= column.is_null().to_numpy(zero_copy_only=False)
        if not rows.any():
            return False
    return True


def _skip_listed_rows(builder: SheetBuilder, rows: Iterator[Row]) -> Iterator[Row]:
    skipped, request = 0, builder.request
    for row in rows:
        if request.reading.skip_rows and request.skips(*row):
            skipped += 1
        else:
            yield row
    builder.notices += extra_rows.listed_rows_notices(skipped)


def _flatten_rows(rows: Iterator[Row], numbers: list[int]) -> pa.Array | None:
    """Flatten rows and append their `numbers`, a batch at a time, as Python's strings are large."""
    pieces = []
    while batch := list(islice(rows, MIN_BATCH_ROWS)):
        numbers += [number for number, _ in batch]
        pieces.append(pa.array([row for _, row in batch], pa.list_(pa.large_string())).flatten())
    return pa.concat_arrays(pieces) if pieces else None


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def _skip_blank_rows(builder: SheetBuilder, rows: Iterator[Row]) -> Iterator[Row]:
    """Skip blank rows. One within the table could have been meant, so it gets a notice."""
    within, pending, in_table = 0, 0, False
    for row in rows:
        if not is_blank(row[1]):
            within, pending, in_table = within + pending, 0, True
            yield row
        elif in_table and row[1]:
            pending += 1
    if within:
        builder.notices.append(f"skipped {pluralize(within, 'empty row')}.")


def first_full_row(head: Sequence[list[str]], request: ReadRequest) -> int:
    """Return the index of the table's first row. A title or note above it fills few cells."""
    if _begins_with_header(head, request):
        return 0
    head = head[: max(CELLS_SEARCHED // max(map(len, head)), 5)]
    filled = [sum(map(bool, map(str.strip, cells))) for cells in head]
    typical = sorted(filled)[len(filled) * 3 // 4]
    full = [index for index, count in enumerate(filled) if count > typical / 2]
    # A note such as `Label: outcome` names a column too, but stops short of the table's last.
    last_filled = [next(i for i in range(len(row))[::-1] if row[i].strip()) for row in head]
    median_last = sorted(last_filled)[len(last_filled) // 2]
    candidates = sorted(full, key=lambda index: last_filled[index] < median_last)
    return next((index for index in candidates if request.recognises(head[index])), full[0])


def _begins_with_header(head: Sequence[list[str]], request: ReadRequest) -> bool:
    is_full = len(head[0]) == max(map(len, head)) and all(map(str.strip, head[0]))
    return is_full and len(head[0]) > 1 and request.recognises(head[0][::-1])


def _find_header(builder: SheetBuilder, head: list[list[str]]) -> tuple[list[str], int]:
    """Return the columns' names, and the index of the first row of data."""
    request, reading = builder.request, builder.request.reading
    start = first_full_row(head, request)
    cells, given = head[start], reading.columns
    known = set(map(column_key, given))
    repeats_given = 2 * sum(column_key(cell) in known for cell in cells) > len(cells)
    has_header = (not given or repeats_given) if reading.header is None else reading.header
    is_decided = reading.header is not None or given or request.recognises(cells)
    if not (is_decided or _could_be_names(cells, head[start + 1 :])):
        raise NoHeaderError(
            f"{builder.source} seems to have no header. Name its {len(cells)} columns with "
            "data.columns, or set data.header: false to call them column-1, column-2 and so on."
        )
    if not has_header:  # a sparse first row is data, unless it reads as a title
        start = next((index for index in range(start) if not _is_title(head[index])), start)
    if start:
        builder.notices.append(f"skipped {pluralize(start, 'line')} above the table.")
    if has_header and (repeats_given or not given):
        return cells, start + 1
    return request.names_for(len(cells)), start + has_header


def _is_title(cells: Sequence[str]) -> bool:
    return is_blank(cells[1:]) and (len(cells) == 1 or len(cells[0].split()) > 1)


def _could_be_names(first: list[str], below: list[list[str]]) -> bool:
    """Tell whether a row could be a header. Columns may be numbered, so long as they count up."""
    cells = [cell.strip() for cell in first if cell.strip()]
    numbers = list(filter(_is_number, cells))
    counting = len(numbers) > 2 and all(map(str.isdigit, numbers))
    counting = counting and all(np.diff([int(each[:18]) for each in numbers]) == 1)
    return counting or (2 * len(numbers) < len(cells) and not _is_like_the_rest(first, below))


def _is_like_the_rest(first: list[str], below: list[list[str]]) -> bool:
    """Tell whether most cells recur in their columns, digits aside, and none heads numbers."""
    columns = zip_longest(*(row for row in below if row != first), fillvalue="")
    alike = 0
    for cell, column in zip(map(str.strip, first), columns, strict=False):
        values = set(map(str.strip, column)) - {""}
        if values and all(map(_is_number, values)) and not _is_number(cell):
            return False
        alike += _DIGITS.sub("0", cell) in {_DIGITS.sub("0", value) for value in values}
    return 2 * alike > len(first)


def _is_number(cell: str) -> bool:
    """Tell whether a cell is a number or a marker for a missing one."""
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in MISSING


def _data_rows(builder: SheetBuilder, rows: Iterator[Row], header: list[str]) -> Iterator[Row]:
    """Yield the data rows at the header's width, without comments and repeats of the header."""
    width, names = len(header), set(header)
    named = width - next((count for count, name in enumerate(header[::-1]) if name), 0)
    repeats = comments = 0
    for number, cells in rows:
        if cells == header:
            repeats += 1
        elif cells[0] in names and len(names) > 2 and set(cells) == names:
            raise FedGenError(
                f"{builder.source}, row {number} repeats the header in another order. Save the "
                "rows from there on as a file of their own."
            )
        elif cells[0].startswith("#") and (cells[0][1:2] == " " or len(cells) < named):
            comments += 1
        elif len(cells) == width:
            yield number, cells
        elif len(cells) >= named and is_blank(cells[width:]):
            yield number, (cells + [""] * width)[:width]
        else:
            fix = "Put a value that holds the separator in quotes."
            raise FedGenError(
                f"{builder.source}, row {number} has {pluralize(len(cells), 'value')} for "
                f"{pluralize(width, 'column')}. "
                + (fix if len(cells) > width else "Complete the row.")
                + f" If it is not data, set data.skip-rows: [{number}]."
            )
    if repeats:
        builder.notices.append(f"skipped {pluralize(repeats, 'repeat')} of the header.")
    if comments:
        builder.notices.append(f"skipped {pluralize(comments, 'comment line')}.")
