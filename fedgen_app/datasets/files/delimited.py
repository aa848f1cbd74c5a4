"""CSV and its relatives: pyarrow parses a regular table, and Python's csv module any other."""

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
from fedgen_app.datasets.cells.numbers import MISSING_AS_USUALLY_SPELT
from fedgen_app.datasets.files.grid import ROWS_SEARCHED, Row, first_full_row, is_blank, read_grid
from fedgen_app.datasets.files.sheet import Request, Sheet
from fedgen_app.datasets.files.text import as_lines, read_text

# Between equals the earlier wins: `1,5;2,5` holds two numbers.
SEPARATORS = "\t;|,"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's first line
BYTES_AT_ONCE, BYTES_PER_THREAD, ROWS_PER_THREAD = 2**23, 2**18, 200
BYTES_IN_CACHE = 2**16


def read_delimited(file: Path, request: Request) -> Sheet:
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
        separator = (
            choices[0] if len(choices) == 1 else max(choices, key=partial(_fit, head, request))
        )

    def parse_body(first_line: int, numeric: list[bool]) -> Iterator[pa.RecordBatch]:
        if first_line > len(head):
            raise pa.ArrowInvalid("the table begins below the lines that were read")
        start = declared_size + len("".join(head[: first_line - 1]).encode())
        return _parse(content, start, separator, numeric)

    rows = _rows(str(file), chain(head, lines), separator)
    usual = separator == "," or not any(separator in line for line in head)
    sheet = read_grid(str(file), rows, request, usual, parse_body)
    sheet.notices.extend(notices)
    return sheet


def _parse(
    content: bytes, start: int, separator: str, numeric: list[bool]
) -> Iterator[pa.RecordBatch]:
    """Parse the lines from byte `start` on as numbers or text. Raise ArrowInvalid on any doubt."""
    end = len(content) - len(content[-99:]) + len(content[-99:].rstrip(b"\r\n"))
    has_mark = b"\xef" in content and b"\xef\xbb\xbf" in content  # one byte is found sooner
    if has_mark or b"\x1a" in content or b"\0" in content:
        raise pa.ArrowInvalid("files were joined end to end")
    if content.find(b'"', start) >= 0:
        # pyarrow drops a stray quote in silence, and a value of several lines moves row numbers.
        between = rf"\x{ord(separator):02x}\r\n"
        cell = rf'("([^"\r\n]|"")*"|[^"{between}]*)'
        buffers = [None, pa.py_buffer(np.array([start, end], np.int64)), pa.py_buffer(content)]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)  # without a copy
        if not pc.match_substring_regex(whole, rf"^{cell}([{between}]{cell})*$")[0].as_py():
            raise pa.ArrowInvalid("the quotes are irregular")
    if any(numeric) and _has_leading_zeros(
        np.frombuffer(content, np.uint8)[max(start - 1, 0) :], separator
    ):
        raise pa.ArrowInvalid("a number may be a code")
    names = list(map(str, range(len(numeric))))
    types = {
        name: pa.float64() if each else pa.string()
        for name, each in zip(names, numeric, strict=True)
    }
    while start < end:
        # No value holds a line end, so the text can be cut at any.
        stop = content.find(b"\n", start + BYTES_AT_ONCE, end) + 1 or end
        block = max(BYTES_PER_THREAD, ROWS_PER_THREAD * (content.find(b"\n", start) - start))
        table = pa.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:stop]),
            pa.csv.ReadOptions(column_names=names, block_size=min(block, 2**30)),
            pa.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pa.csv.ConvertOptions(
                column_types=types, null_values=MISSING_AS_USUALLY_SPELT, check_utf8=False
            ),
        )
        yield from table.combine_chunks().to_batches()
        start = stop


def _has_leading_zeros(content: NDArray[np.uint8], separator: str) -> bool:
    """Tell whether a cell begins as 042 does, other than a time of day or a date."""
    found = []
    for start in range(0, len(content), BYTES_IN_CACHE):
        part = content[start : start + BYTES_IN_CACHE + 2]
        places = part - ord(".")  # a point and a slash come just before the digits
        is_start = (places[:-2] > 11) & (places[1:-1] == 2) & (places[2:] - 2 < 10)
        found.append(start + is_start.nonzero()[0])
    before = np.concatenate(found)
    before = before[np.isin(content[before], list(f'{separator}\n\r" '.encode()))]
    follows = content[np.minimum(before + 3, len(content) - 1)]
    return not np.isin(follows, list(b":/-")).all()


def _fit(lines: list[str], request: Request, separator: str) -> tuple[bool, bool, bool, float, int]:
    """How well a separator explains the first lines. Larger is better."""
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
    as_given = 0 <= len(request.reading.columns) - width <= 1 < width
    return recognised, as_given, recognised or width > 1, round(regular, 1), min(width, 2)


def _rows(source: str, lines: Iterable[str], separator: str) -> Iterator[Row]:
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            # Files joined end to end keep their byte-order marks, and DOS ended one with Ctrl-Z.
            yield line.strip("\ufeff\x1a\0")

    reader = csv.reader(taking(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = reader.line_num + 1
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield from _loosely_quoted(source, number, taken, separator, error)
            continue
        # Two stray quotes in a file that never quotes would swallow the rows between them.
        if len(taken) > 1 and all(line.count("\t") == len(cells) - 1 > 0 for line in taken):
            yield from _unquoted(number, taken)
        else:
            yield number, cells


def _unquoted(first: int, lines: list[str]) -> Iterator[Row]:
    return enumerate((line.rstrip("\r\n").split("\t") for line in lines), start=first)


def _loosely_quoted(
    source: str, number: int, lines: list[str], separator: str, error: csv.Error
) -> Iterator[Row]:
    """A quote that neither opens nor closes a value."""
    if "limit" in str(error):
        raise FedGenError(
            f"{source}, row {number} has a value of over {limits.CELL_CHARACTERS:,} characters. "
            "Is a quote left open?"
        )
    if separator == "\t":  # which is often written without any quoting
        yield from _unquoted(number, lines)
    elif len(lines) == 1 and lines[0].count('"') % 2 == 0:
        escape = "\\" if '\\"' in lines[0] else None
        yield (
            number,
            next(csv.reader(lines, delimiter=separator, skipinitialspace=True, escapechar=escape)),
        )
    else:
        raise FedGenError(
            f'{source}, row {number} opens a quote that is not closed. Close it, and write "" for '
            "a quote inside a value."
        )
