"""Writing columns as CSV in which a spreadsheet takes no text for a formula."""

import csv
import re
from collections.abc import Mapping
from typing import IO, Any

from numpy.typing import NDArray

ROWS_AT_ONCE = 10_000
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!$|[\d.]+([eE][+-]?\d+)?$)")


def write_csv(columns: Mapping[str, NDArray[Any]], stream: IO[str]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    for start in range(0, len(next(iter(columns.values()))), ROWS_AT_ONCE):
        parts = (column[start : start + ROWS_AT_ONCE] for column in columns.values())
        writer.writerows(zip(*map(_cells, parts), strict=True))


def _cells(values: NDArray[Any]) -> list[str]:
    if values.dtype.kind == "f":
        return [f"{value:.7g}" for value in values.tolist()]
    return [_as_text(str(value)) for value in values.tolist()]


def _as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text
