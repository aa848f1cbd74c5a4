"""Flatten an Arrow column of any type into columns of the types that a sheet holds."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.datasets.files.binary import decode_binary, format_uuids, is_binary_type
from fedgen_app.datasets.files.periods import period_starts

Columns = Iterator[tuple[str, pa.ChunkedArray]]
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def flatten(field: pa.Field, cells: pa.ChunkedArray, feature: Any, encoding: str | None) -> Columns:
    """Yield a column for each leaf of `field`, under a dotted name.

    `feature` is how Hugging Face describes the column, if it does. `encoding` is that of text which
    is stored as bytes and is not UTF-8.
    """
    name, feature = field.name, _unwrap_lists(feature)
    extension, parameters = _extension(field, cells.type)
    if isinstance(cells.type, pa.BaseExtensionType):
        cells = pa.chunked_array([each.storage for each in cells.chunks], cells.type.storage_type)
    if pa.types.is_dictionary(cells.type):
        chunks = [each.dictionary_decode() for each in cells.chunks]
        cells = pa.chunked_array(chunks, cells.type.value_type)
    dtype = cells.type
    if extension == "pandas.period":
        starts = period_starts(cells.combine_chunks(), json.loads(parameters)["freq"])
        yield name, pa.chunked_array([starts])
    elif extension == "arrow.uuid":
        yield name, format_uuids(cells)
    elif is_binary_type(dtype):
        yield name, decode_binary(cells, encoding)
    elif pa.types.is_duration(dtype):
        yield name, pa.chunked_array([cells.to_numpy() / np.timedelta64(1, "s")])
    elif pa.types.is_integer(dtype) and feature.get("_type") == "ClassLabel":
        # Hugging Face numbers its classes, and marks an unlabelled row with -1.
        codes = pc.if_else(pc.less(cells, 0), None, cells)
        yield name, pc.take(pa.array(feature["names"], pa.string()), codes)
    elif isinstance(dtype, LIST_TYPES):
        items = pc.list_flatten(cells)
        for part, inner in flatten(dtype.value_field.with_name(name), items, feature, encoding):
            yield part, cells if inner is items else _regroup(inner, cells)
    elif not pa.types.is_struct(dtype):
        yield name, cells
    elif dtype.get_field_index("bytes") >= 0:  # how Hugging Face stores an image
        stored = pc.struct_field(cells, "bytes")
        linked = stored.null_count == len(stored) and dtype.get_field_index("path") >= 0
        yield name, pc.struct_field(cells, "path") if linked else stored
    else:
        for child, inner in zip(dtype, cells.flatten(), strict=True):
            dotted = child.with_name(f"{name}.{child.name}")
            yield from flatten(dotted, inner, feature.get(child.name), encoding)


def _extension(field: pa.Field, dtype: pa.DataType) -> tuple[str, bytes]:
    """Return the name and the parameters of a column's extension type, if it has one."""
    if isinstance(dtype, pa.ExtensionType):
        return dtype.extension_name, dtype.__arrow_ext_serialize__()
    if isinstance(dtype, pa.BaseExtensionType):
        return dtype.extension_name, b""
    # Until a library registers its type, Arrow leaves it in the field's metadata.
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode()
    return name, metadata.get(b"ARROW:extension:metadata", b"")


def _unwrap_lists(feature: Any) -> dict[str, Any]:
    """Skip the lists around a feature, which releases of `datasets` nest in different orders."""
    if isinstance(feature, list) and feature:
        return _unwrap_lists(feature[0])
    if not isinstance(feature, dict):
        return {}
    is_list = feature.get("_type") in ("List", "LargeList", "Sequence")
    return _unwrap_lists(feature.get("feature")) if is_list else feature


def _regroup(items: pa.ChunkedArray, lists: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put `items` into lists of the same lengths as `lists`."""
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), dtype=np.int64)
    regrouped = pa.LargeListArray.from_arrays(
        np.append(0, ends), items.combine_chunks(), mask=lists.is_null().combine_chunks()
    )
    return pa.chunked_array([regrouped])
