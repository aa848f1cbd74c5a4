"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.formatting import join_limited
from fedgen_app.datasets.files.grid import ROWS_SEARCHED, Row, is_blank, read_grid
from fedgen_app.datasets.files.merged_cells import fill_merges, find_merges
from fedgen_app.datasets.files.records import spell_value
from fedgen_app.datasets.files.sheet import Request, Sheet


def read_workbook(file: Path, request: Request) -> Sheet:
    with file.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets}
        title = _choose(file, pages, request)
        with pages[title]._get_source() as xml:  # a streamed page does not offer its merges
            merges = find_merges(xml)
        rows = fill_merges(_rows(pages[title]), merges, request)
        sheet = read_grid(str(file), rows, request, points_are_usual=False)
    if len(pages) > 1 and not request.reading.sheet:
        sheet.notices.append(f"has {len(pages)} sheets, of which '{title}' was read.")
    return sheet


def _choose(file: Path, pages: dict[str, Any], request: Request) -> str:
    if wanted := request.reading.sheet:
        if wanted not in pages:
            raise FedGenError(f"{file} has no sheet '{wanted}'. {suggest(wanted, pages)}")
        return wanted
    heads = {
        title: [cells for _, cells in islice(_rows(page), ROWS_SEARCHED) if not is_blank(cells)]
        for title, page in pages.items()
        if page.sheet_state == "visible"
    }
    filled = [title for title, head in heads.items() if head]
    fitting = [title for title in filled if any(map(request.recognises, heads[title]))] or filled
    if len(fitting) > 1:
        raise FedGenError(
            f"{file} has tables on several sheets: {join_limited(fitting, 10)}. Choose with data.sheet."
        )
    return (fitting or list(pages))[0]


def _rows(page: Any) -> Iterator[Row]:
    page.reset_dimensions()  # some writers state them wrongly, which would cut the table short
    width = 0
    for number, values in enumerate(page.iter_rows(values_only=True), start=1):
        cells = [
            spell_value(value.total_seconds() if isinstance(value, timedelta) else value)
            for value in values
        ]
        width = max(width, len(cells))  # a workbook leaves out the empty cells at a row's end
        yield number, cells + [""] * (width - len(cells))
