"""Write columns as CSV, escaping any text that a spreadsheet would run as a formula."""

import csv
import re
from collections.abc import Mapping
from typing import IO, Any

from numpy.typing import NDArray

CHUNK_ROWS = 10_000
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!$|[\d.]+([eE][+-]?\d+)?$)")


def write_csv(columns: Mapping[str, NDArray[Any]], stream: IO[str]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_escape_formula, columns))
    for start in range(0, len(next(iter(columns.values()))), CHUNK_ROWS):
        parts = (column[start : start + CHUNK_ROWS] for column in columns.values())
        writer.writerows(zip(*map(_format_cells, parts), strict=True))


def _format_cells(values: NDArray[Any]) -> list[str]:
    if values.dtype.kind == "f":
        return [f"{value:.7g}" for value in values.tolist()]
    return [_escape_formula(str(value)) for value in values.tolist()]


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text
