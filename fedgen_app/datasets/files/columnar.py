"""Sources whose columns have types already: Parquet, Hugging Face `datasets` and data frames."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedgen_app.config.data import HUB
from fedgen_app.datasets.files.extra_rows import without_extra_rows
from fedgen_app.datasets.files.records import to_cells
from fedgen_app.datasets.files.sheet import Request, Sheet, SheetBuilder
from fedgen_app.errors import FedGenError, needing, suggest
from fedgen_app.wording import some


def read_parquet(file: Path, request: Request) -> Sheet:
    with pq.ParquetFile(file) as stored:
        schema = stored.schema_arrow
        # A column at a time, so that the file is never in memory twice.
        return _read_columns(
            str(file),
            schema,
            lambda name: stored.read([name]).column(0),
            stored.metadata.num_rows,
            request,
        )


def read_table(source: str, table: pa.Table, request: Request) -> Sheet:
    return _read_columns(source, table.schema, table.column, table.num_rows, request)


def read_frame(frame: Any, request: Request) -> Sheet:
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise FedGenError(
            f"Give a pandas DataFrame or a file's path, not a {type(frame).__name__}."
        )
    names = list(map(str, frame.columns))
    if list(frame.columns) == list(range(len(names))):  # as pandas reads a file without a header
        names = request.names_for(len(names))
        if len(names) != frame.shape[1]:
            raise FedGenError(f"The frame's columns have no names. Give them: {some(names, 8)}.")
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            values = series.astype(object).where(series.notna(), None).tolist()
            are_images = all(hasattr(value, "getpixel") for value in values)
            columns.append(pa.array(map(_as_tiff, values)) if are_images else to_cells(values))
    sheet = read_table("The frame", pa.table(columns, names=names), request)
    return without_extra_rows(sheet, request)


def _as_tiff(image: Any) -> bytes:
    """It holds every mode of a Pillow image without loss."""
    content = io.BytesIO()
    image.save(content, "tiff", compression="raw")
    return content.getvalue()


def read_dataset(address: str, request: Request) -> Sheet:
    """`hf://ID?config=NAME&split=NAME`, or a folder that `save_to_disk` wrote."""
    with needing("datasets", f"Reading {address}"):
        import datasets

    datasets.disable_progress_bars()
    name, _, query = address.partition("?")
    options = dict(parse_qsl(query))
    if unknown := options.keys() - {"config", "split"}:
        raise FedGenError(f"{address}: '{min(unknown)}' is unknown. Give config=... or split=...")
    if name.startswith(HUB):
        found = datasets.load_dataset(name.removeprefix(HUB), options.get("config"))
    else:
        found = datasets.load_from_disk(name)
    if isinstance(found, datasets.DatasetDict):
        if (split := options.get("split", "")) not in found:
            advice = suggest(split, map(str, found))
            raise FedGenError(f"{name} has no split '{split}'. {advice} Add it as ?split=NAME.")
        found = found[split]
    table = found.with_format("arrow")[:]
    return read_table(
        address, table.replace_schema_metadata(found.features.arrow_schema.metadata), request
    )


def _read_columns(
    source: str,
    schema: pa.Schema,
    column: Callable[[str], pa.ChunkedArray],
    rows: int,
    request: Request,
) -> Sheet:
    builder = SheetBuilder(source, request)
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {})
    for stored, name in zip(schema.names, builder.name_columns(schema.names), strict=True):
        feature = features.get(stored)
        classes = feature.get("names") if isinstance(feature, dict) else None
        for piece in column(stored).chunks:
            for part, cells in _flat(name, _named(piece, classes) if classes else piece):
                builder.add(part, cells)
    return builder.finish(np.arange(1, rows + 1))


def _named(codes: pa.Array, classes: Sequence[str]) -> pa.Array:
    """Hugging Face numbers its classes, and marks an unlabelled row with -1."""
    if not pa.types.is_integer(codes.type):
        return codes
    return pa.array(classes).take(pc.if_else(pc.less(codes, 0), None, codes))


def _flat(name: str, cells: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if isinstance(cells, pa.ExtensionArray):
        is_period = cells.type.extension_name == "pandas.period"
        cells = pa.array(cells.to_pandas().dt.to_timestamp()) if is_period else cells.storage
    if pa.types.is_duration(cells.type):
        yield name, pa.array(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    elif not pa.types.is_struct(cells.type):
        yield name, cells
    elif cells.type.get_field_index("bytes") >= 0:  # how Hugging Face stores an image
        stored = pc.struct_field(cells, "bytes")
        linked = stored.null_count == len(stored) and cells.type.get_field_index("path") >= 0
        yield name, pc.struct_field(cells, "path") if linked else stored
    else:
        for field, inner in zip(cells.type, cells.flatten(), strict=True):
            yield from _flat(f"{name}.{field.name}", inner)
