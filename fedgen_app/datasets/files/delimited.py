"""Read CSV and its relatives: pyarrow parses a regular table, and the csv module any other."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fedgen_app.common import limits
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.cells.numbers import NULL_VALUES
from fedgen_app.datasets.files.grid import ROWS_SEARCHED, Row, first_full_row, is_blank, read_grid
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet
from fedgen_app.datasets.files.text import as_lines, read_text

# In a tie the earlier wins: `1,5;2,5` holds two numbers.
SEPARATORS = "\t;|,"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's first line
BYTES_PER_BATCH, BYTES_PER_THREAD, ROWS_PER_THREAD = 2**23, 2**18, 200
BYTES_IN_CACHE = 2**16


def read_delimited(file: Path, request: ReadRequest) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_CHARACTERS))
    notices: list[str] = []
    content = read_text(file, request.reading.encoding, notices)
    lines = as_lines(content)
    head = list(islice(lines, 2 * ROWS_SEARCHED))
    declared_size = 0
    if head and (declared := _DECLARED.fullmatch(head[0])):
        separator, declared_size, head[0] = declared[1], len(head[0].encode()) - 1, "\n"
    else:
        found = [each for each in SEPARATORS if any(each in line for line in head)]
        choices = SEPARATORS if len(found) != 1 or found[0] not in "".join(head[:1]) else found
        score = partial(_score_separator, head, request)
        separator = choices[0] if len(choices) == 1 else max(choices, key=score)

    def parse_body(first_line: int, numeric: list[bool]) -> Iterator[pa.RecordBatch]:
        if first_line > len(head):
            raise pa.ArrowInvalid("the table begins below the lines that were read")
        start = declared_size + len("".join(head[: first_line - 1]).encode())
        return _parse_regular(content, start, separator, numeric)

    rows = _parse_rows(str(file), chain(head, lines), separator)
    defaults_to_point = separator == "," or not any(separator in line for line in head)
    sheet = read_grid(str(file), rows, request, defaults_to_point, parse_body)
    sheet.notices.extend(notices)
    if request.by_cell and separator == ";":  # the layout shows the mark, where no cell may
        sheet.marks.append("comma")
    return sheet


def _parse_regular(
    content: bytes, start: int, separator: str, numeric: list[bool]
) -> Iterator[pa.RecordBatch]:
    """Parse the lines from byte `start` on as numbers or text. Raise ArrowInvalid on any doubt."""
    end = len(content) - len(content[-99:]) + len(content[-99:].rstrip(b"\r\n"))
    has_bom = b"\xef" in content and b"\xef\xbb\xbf" in content  # one byte is found sooner
    if has_bom or b"\x1a" in content or b"\0" in content:
        raise pa.ArrowInvalid("files were joined end to end")
    if content.find(b'"', start) >= 0:
        # pyarrow drops a stray quote in silence, and a value of several lines moves row numbers.
        between = rf"\x{ord(separator):02x}\r\n"
        cell = rf'("([^"\r\n]|"")*"|[^"{between}]*)'
        buffers = [None, pa.py_buffer(np.array([start, end], np.int64)), pa.py_buffer(content)]
        text = pa.Array.from_buffers(pa.large_binary(), 1, buffers)  # without a copy
        if not pc.match_substring_regex(text, rf"^{cell}([{between}]{cell})*$")[0].as_py():
            raise pa.ArrowInvalid("the quotes are irregular")
    body = np.frombuffer(content, np.uint8)[max(start - 1, 0) :]
    if any(numeric) and _has_leading_zeros(body, separator):
        raise pa.ArrowInvalid("a number may be a code")
    types = {str(i): pa.float64() if each else pa.string() for i, each in enumerate(numeric)}
    while start < end:
        # No value holds a line end, so the text can be cut at any.
        stop = content.find(b"\n", start + BYTES_PER_BATCH, end) + 1 or end
        block = max(BYTES_PER_THREAD, ROWS_PER_THREAD * (content.find(b"\n", start) - start))
        table = pa.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:stop]),
            pa.csv.ReadOptions(column_names=list(types), block_size=min(block, 2**30)),
            pa.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pa.csv.ConvertOptions(column_types=types, null_values=NULL_VALUES, check_utf8=False),
        )
        yield from table.combine_chunks().to_batches()
        start = stop


def _has_leading_zeros(content: NDArray[np.uint8], separator: str) -> bool:
    """Tell whether a cell begins as 042 does, other than a time of day or a date."""
    found = []
    for start in range(0, len(content), BYTES_IN_CACHE):
        part = content[start : start + BYTES_IN_CACHE + 2]
        offsets = part - ord(".")  # so a point is 0, a slash 1, and the digits are 2 to 11
        is_start = (offsets[:-2] > 11) & (offsets[1:-1] == 2) & (offsets[2:] - 2 < 10)
        found.append(start + is_start.nonzero()[0])
    before = np.concatenate(found)
    before = before[np.isin(content[before], list(f'{separator}\n\r" '.encode()))]
    follows = content[np.minimum(before + 3, len(content) - 1)]
    return not np.isin(follows, list(b":/-")).all()


def _score_separator(lines: list[str], request: ReadRequest, separator: str) -> tuple[float, ...]:
    """Score how well a separator explains the first lines. Larger is better."""
    split = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [cells for cells in split if not is_blank(cells)]
    except csv.Error:
        rows = []
    if not rows:
        return False, False, False, 0, 0
    rows = rows[first_full_row(rows, request) :]
    width, recognised = len(rows[0]), request.recognises(rows[0])
    regular = sum(len(cells) == width for cells in rows) / len(rows)
    fits_columns = 0 <= len(request.reading.columns) - width <= 1 < width
    return recognised, fits_columns, recognised or width > 1, round(regular, 1), min(width, 2)


def _parse_rows(source: str, lines: Iterable[str], separator: str) -> Iterator[Row]:
    consumed: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            # Files joined end to end keep their byte-order marks, and DOS ended one with Ctrl-Z.
            yield line.strip("\ufeff\x1a\0")

    reader = csv.reader(record_lines(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = reader.line_num + 1
        consumed.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield from _recover_row(source, number, consumed, separator, error)
            continue
        # Two stray quotes in a file that never quotes would swallow the rows between them.
        if len(consumed) > 1 and all(line.count("\t") == len(cells) - 1 > 0 for line in consumed):
            yield from _split_at_tabs(number, consumed)
        else:
            yield number, cells


def _split_at_tabs(first: int, lines: list[str]) -> Iterator[Row]:
    return enumerate((line.rstrip("\r\n").split("\t") for line in lines), start=first)


def _recover_row(
    source: str, number: int, lines: list[str], separator: str, error: csv.Error
) -> Iterator[Row]:
    """Recover a row with a quote that neither opens nor closes a value, or refuse the file."""
    if "limit" in str(error):  # the csv module has one exception type, and no error codes
        raise FedGenError(
            f"{source}, row {number} has a value of over {limits.CELL_CHARACTERS:,} characters. "
            "Is a quote left open?"
        )
    if separator == "\t":  # which is often written without any quoting
        yield from _split_at_tabs(number, lines)
    elif len(lines) == 1 and lines[0].count('"') % 2 == 0:
        escape = "\\" if '\\"' in lines[0] else None
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, escapechar=escape)
        yield number, next(reader)
    else:
        raise FedGenError(
            f'{source}, row {number} opens a quote that is not closed. Close it, and write "" for '
            "a quote inside a value."
        )
