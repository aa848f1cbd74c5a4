"""Decode binary columns, which may hold unannotated text, identifiers or encoded images."""

from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

UUID_BYTES, MAX_DIGEST_BYTES = 16, 32
# Every image format has control characters, but for Netpbm, which its header identifies.
NOT_TEXT = r"[\x00-\x08\x0e-\x1f]|^P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s+\d*\s"
PADDING = r"\x00+$"


def is_binary_type(dtype: pa.DataType) -> bool:
    """Tell whether a type holds bytes, in any of Arrow's layouts."""
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view)
    return any(test(dtype) for test in (*tests, pa.types.is_fixed_size_binary))


def decode_binary(cells: pa.ChunkedArray, encoding: str | None) -> pa.ChunkedArray:
    """Return text where the whole column is text or identifiers, and otherwise its bytes."""
    is_padded = pa.types.is_fixed_size_binary(cells.type)
    cells = cells.cast(pa.large_binary())
    texts = pc.replace_substring_regex(cells, PADDING, "") if is_padded else cells
    binary_share = pc.mean(pc.match_substring_regex(texts, NOT_TEXT)).as_py() or 0
    if binary_share < 0.5:  # real text has the odd control character
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.large_string())
    widths = pc.binary_length(cells).drop_null().unique().to_pylist()
    if widths == [UUID_BYTES] and (binary_share or not encoding):
        return format_uuids(cells)
    if not binary_share:
        return _map_to_text(texts, lambda value: value.decode(encoding or "utf-8"))
    is_digest = len(widths) == 1 and widths[0] <= MAX_DIGEST_BYTES
    return _map_to_text(cells, bytes.hex) if is_digest else cells


def format_uuids(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Format values of 16 bytes as UUIDs."""
    return _map_to_text(cells, lambda value: str(UUID(bytes=value)))


def _map_to_text(cells: pa.ChunkedArray, to_text: Callable[[bytes], str]) -> pa.ChunkedArray:
    texts = [None if value is None else to_text(value) for value in cells.to_pylist()]
    return pa.chunked_array([texts], pa.large_string())
