"""Fill a worksheet's cells that are merged downwards, and so stand for a value in each row."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from openpyxl.utils import range_boundaries

from fedgen_app.datasets.files.grid import ROWS_SEARCHED, Row
from fedgen_app.datasets.files.sheet import ReadRequest

BLOCK_BYTES = 2**20
_MERGE = re.compile(rb"""mergeCell\s[^<>]*?ref\s*=\s*["']([$A-Z\d]+:[$A-Z\d]+)["']\s*(?:/>|></)""")


class Merge(NamedTuple):
    """A merged range holds its value in its first column."""

    column: int  # from 0
    last_row: int
    is_wide: bool


def find_merges(xml: IO[bytes]) -> dict[int, list[Merge]]:
    """Return the ranges that span several rows, by their first row.

    They are listed after the cells. Parsing that far would double the time of every workbook.
    """
    ranges, tail = set(), b""
    while block := xml.read(BLOCK_BYTES):
        ranges.update(_MERGE.findall(tail + block))
        tail = (tail + block)[-200:]  # an element may straddle two blocks
    merges: dict[int, list[Merge]] = {}
    for each in ranges:
        left, top, right, bottom = range_boundaries(each.decode())
        if top and left and bottom > top:
            merges.setdefault(top, []).append(Merge(left - 1, bottom, right > left))
    return merges


def fill_merges(
    rows: Iterator[Row], merges: dict[int, list[Merge]], request: ReadRequest
) -> Iterator[Row]:
    """Repeat each range's value in its later rows, unless it is a title or a column's name."""
    carried: list[tuple[Merge, str]] = []
    seeks_header = request.reading.header is not False
    for number, cells in rows:
        carried = [(merge, value) for merge, value in carried if merge.last_row >= number]
        for merge, value in carried:
            cells[merge.column] = value
        if seeks_header and number <= ROWS_SEARCHED and request.recognises(cells):
            seeks_header = False
        elif number in merges:
            is_alone = sum(map(bool, cells)) == 1
            carried += [
                (merge, cells[merge.column])
                for merge in merges[number]
                if merge.column < len(cells) and not (merge.is_wide and is_alone)
            ]
        yield number, cells
