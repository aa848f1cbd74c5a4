"""Read Excel workbooks."""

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
from fedgen_app.datasets.files.records import format_value
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet


def read_workbook(file: Path, request: ReadRequest) -> Sheet:
    with file.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        worksheets = {each.title: each for each in book.worksheets}
        title = _choose_worksheet(file, worksheets, request)
        with worksheets[title]._get_source() as xml:  # streaming does not expose the merges
            merges = find_merges(xml)
        rows = fill_merges(_rows(worksheets[title]), merges, request)
        sheet = read_grid(str(file), rows, request, defaults_to_point=False)
    if len(worksheets) > 1 and not request.reading.sheet:
        sheet.notices.append(f"has {len(worksheets)} sheets, of which '{title}' was read.")
    return sheet


def _choose_worksheet(file: Path, worksheets: dict[str, Any], request: ReadRequest) -> str:
    if wanted := request.reading.sheet:
        if wanted not in worksheets:
            raise FedGenError(f"{file} has no sheet '{wanted}'. {suggest(wanted, worksheets)}")
        return wanted
    heads = {
        title: [cells for _, cells in islice(_rows(each), ROWS_SEARCHED) if not is_blank(cells)]
        for title, each in worksheets.items()
        if each.sheet_state == "visible"
    }
    filled = [title for title, head in heads.items() if head]
    matching = [title for title in filled if any(map(request.recognises, heads[title]))] or filled
    if len(matching) > 1:
        titles = join_limited(matching, 10)
        raise FedGenError(f"{file} has tables on several sheets: {titles}. Choose with data.sheet.")
    return (matching or list(worksheets))[0]


def _rows(worksheet: Any) -> Iterator[Row]:
    worksheet.reset_dimensions()  # some writers state them wrongly, which would cut the table short
    width = 0
    for number, values in enumerate(worksheet.iter_rows(values_only=True), start=1):
        plain = (each.total_seconds() if isinstance(each, timedelta) else each for each in values)
        cells = list(map(format_value, plain))
        width = max(width, len(cells))  # a workbook leaves out the empty cells at a row's end
        yield number, cells + [""] * (width - len(cells))
