"""Read sources whose columns have types: Parquet, Hugging Face `datasets` and data frames."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedgen_app.common.errors import FedGenError, requires_extra, suggest
from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import column_key
from fedgen_app.config.data import HUB
from fedgen_app.datasets.files.arrow_types import flatten
from fedgen_app.datasets.files.extra_rows import without_extra_rows
from fedgen_app.datasets.files.hive import partition_folders, partition_values
from fedgen_app.datasets.files.records import to_cells
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet, SheetBuilder

ColumnGetter = Callable[[str], pa.ChunkedArray]


def read_parquet(file: Path, request: ReadRequest) -> Sheet:
    """Read one Parquet file, with the keys of the partition that it lies in."""
    if partition_values(file):
        return read_parts(file, [file], request)
    with _open_parquet(file) as stored:
        # The columns are read one by one, so that the file is never in memory twice.
        schema, rows = stored.schema_arrow, stored.metadata.num_rows
        return _read_columns(str(file), schema, lambda name: stored.read([name])[0], rows, request)


def read_parts(source: Path, parts: Sequence[Path], request: ReadRequest) -> Sheet:
    """Read Parquet files as one table, in which their partition keys are columns of text."""
    root = [parts[0], *partition_folders(parts[0])][-1].parent
    if (root / "_delta_log").is_dir():
        raise FedGenError(
            f"{root} is a Delta Lake table, whose files also hold deleted and outdated rows. "
            "Export it as plain Parquet."
        )
    try:
        table = pa.concat_tables(map(_read_part, parts), promote_options="permissive")
    except pa.ArrowTypeError as error:
        raise FedGenError(
            f"The files in {source} disagree on a column's type: {error}. Write them again with "
            "one schema."
        ) from None
    keys = {request.renamed(key) for part in parts for key in partition_values(part)}
    request = replace(request, verbatim=[*request.verbatim, *keys])
    schema, rows = table.schema, table.num_rows
    columns = dict(zip(schema.names, table.columns, strict=True))
    del table  # so that each column is freed once it is converted
    return _read_columns(str(source), schema, columns.pop, rows, request)


def _read_part(file: Path) -> pa.Table:
    try:
        with _open_parquet(file) as stored:
            table = stored.read()
    except pa.ArrowInvalid as error:
        reason = str(error).rstrip(".")
        raise FedGenError(f"Cannot read {file}: {reason}. Check that it is intact.") from None
    present = set(map(column_key, table.column_names))
    for key, value in partition_values(file).items():
        if column_key(key) not in present:  # some writers store the keys in the files too
            table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table


def _open_parquet(file: Path) -> pq.ParquetFile:
    # In nanoseconds, Arrow's default, an INT96 time before 1677 or after 2262 wraps around.
    return pq.ParquetFile(file, coerce_int96_timestamp_unit="us")


def read_table(source: str, table: pa.Table, request: ReadRequest) -> Sheet:
    return _read_columns(source, table.schema, table.column, table.num_rows, request)


def read_frame(frame: Any, request: ReadRequest) -> Sheet:
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        given = type(frame).__name__
        raise FedGenError(f"Give a pandas DataFrame or a file's path, not a {given}.")
    names = list(map(str, frame.columns))
    if list(frame.columns) == list(range(len(names))):  # as pandas reads a file without a header
        names = request.names_for(len(names))
        if len(names) != frame.shape[1]:
            expected = join_limited(names, 8)
            raise FedGenError(f"The frame's columns have no names. Give them: {expected}.")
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
    """Encode a Pillow image as TIFF, which holds every mode without loss."""
    content = io.BytesIO()
    image.save(content, "tiff", compression="raw")
    return content.getvalue()


def read_dataset(address: str, request: ReadRequest) -> Sheet:
    """Read `hf://ID?config=NAME&split=NAME`, or a folder that `save_to_disk` wrote."""
    with requires_extra("datasets", f"Reading {address}"):
        import datasets

    datasets.disable_progress_bars()
    name, _, query = address.partition("?")
    options = dict(parse_qsl(query))
    if unknown := options.keys() - {"config", "split"}:
        raise FedGenError(f"{address}: '{min(unknown)}' is unknown. Give config=... or split=...")
    if name.startswith(HUB):
        dataset = datasets.load_dataset(name.removeprefix(HUB), options.get("config"))
    else:
        dataset = datasets.load_from_disk(name)
    if isinstance(dataset, datasets.DatasetDict):
        if (split := options.get("split", "")) not in dataset:
            advice = suggest(split, map(str, dataset))
            raise FedGenError(f"{name} has no split '{split}'. {advice} Add it as ?split=NAME.")
        dataset = dataset[split]
    table, metadata = dataset.with_format("arrow")[:], dataset.features.arrow_schema.metadata
    return read_table(address, table.replace_schema_metadata(metadata), request)


def _read_columns(
    source: str, schema: pa.Schema, column: ColumnGetter, rows: int, request: ReadRequest
) -> Sheet:
    builder = SheetBuilder(source, request)
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    for field, name in zip(schema, builder.name_columns(schema.names), strict=True):
        stored, feature = column(field.name), features.get(field.name)
        leaves = flatten(field.with_name(name), stored, feature, request.reading.encoding)
        try:
            for part, cells in leaves:
                for chunk in cells.chunks:
                    builder.add(part, chunk)
                builder.close_column(part, rows, len(schema))
        except UnicodeError:
            raise FedGenError(
                f"{source}: column '{name}' holds text that is not "
                f"{request.reading.encoding or 'UTF-8'}. Set data.encoding."
            ) from None
    return builder.finish(np.arange(1, rows + 1))
