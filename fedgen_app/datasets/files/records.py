"""Read records of named values, as in JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet, SheetBuilder
from fedgen_app.datasets.files.text import as_lines, read_text

Record = tuple[int, Mapping[str, Any]]  # its row's number, and its values

RECORDS_PER_BATCH = 10_000
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def format_value(value: Any) -> str:
    """Format any value as a cell's text. A number parses the same under either decimal mark."""
    if isinstance(value, float):
        text = repr(float(value)).removesuffix(".0")
        return f"{text}0" if _AMBIGUOUS.fullmatch(text) else text
    if isinstance(value, list):
        return json.dumps(value, default=str)
    return "" if value is None else str(value)


def to_cells(values: list[Any]) -> pa.Array:
    """Convert floats to a numeric array, and any other values to text."""
    types = set(map(type, values)) - {type(None)}
    if types <= {float}:
        return pa.array(values, pa.float64())
    return pa.array(values if types == {str} else map(format_value, values), pa.large_string())


def read_records(source: str, records: Iterable[Record], request: ReadRequest) -> Sheet:
    builder, remaining = SheetBuilder(source, request), iter(records)
    names: dict[str, str] = {}  # maps the file's keys to the sheet's column names
    numbers: list[int] = []
    while batch := list(islice(remaining, RECORDS_PER_BATCH)):
        known = set(names.values())
        keys = list(dict.fromkeys(chain(names, *(values for _, values in batch))))
        names = dict(zip(keys, builder.name_columns(keys), strict=True))
        for key, name in names.items():
            if numbers and name not in known:
                builder.add(name, pa.nulls(len(numbers)))
            builder.add(name, to_cells([values.get(key) for _, values in batch]))
        numbers += [number for number, _ in batch]
    return builder.finish(numbers)


def read_json(file: Path, request: ReadRequest) -> Sheet:
    notices: list[str] = []
    lines = as_lines(read_text(file, request.reading.encoding, notices))
    records = ((number, _flatten(value)) for number, value in _parse_objects(file, lines))
    sheet = read_records(str(file), records, request)
    sheet.notices.extend(notices)
    return sheet


def _parse_objects(file: Path, lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the numbered objects of a file that has one on each line, or all in one array."""
    is_first = True
    for number, line in enumerate(lines, start=1):
        if not (text := line.strip().strip("\ufeff\x1a")):
            continue
        is_array, is_first = is_first and text.startswith("["), False
        text = text + "\n" + "".join(lines) if is_array else text.removesuffix(",")
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError) as error:
            where = number + getattr(error, "lineno", 1) - 1
            raise FedGenError(
                f"{file}, line {where} is not valid JSON: {getattr(error, 'msg', 'too deep')}. "
                "Each line must hold one whole object."
            ) from None
        for row, value in enumerate(parsed, start=1) if is_array else [(number, parsed)]:
            if not isinstance(value, dict):
                raise FedGenError(f'{file}, row {row} must be an object, as in {{"age": 40}}.')
            yield row, value


def _flatten(values: dict[str, Any]) -> dict[str, Any]:
    """Flatten nested objects into dotted names."""
    if dict not in map(type, values.values()):
        return values
    flat: dict[str, Any] = {}
    for name, value in values.items():
        inner = _flatten(value) if isinstance(value, dict) else None
        flat |= {name: value} if inner is None else {f"{name}.{key}": inner[key] for key in inner}
    return flat
