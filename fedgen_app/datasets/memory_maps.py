"""Keep a large table's arrays in memory-mapped temporary files, which the system can page out.

The files have no name, so they go with the process however it ends.
"""

import math
import os
import tempfile
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fedgen_app.common.arrays import Array
from fedgen_app.datasets.cache import cache_folder

MIN_MAPPED_CELLS = 2**25  # of a table, from which on its arrays are mapped
# Each map keeps a file open, so the columns of a wide table must share maps.
MIN_MAP_BYTES, ALIGNMENT = 2**27, 64

_latest: list[tuple[weakref.ref[Any], int]] = []  # the last map, and the bytes that are taken


def empty_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an array to be filled, which is mapped if it is large."""
    mapped = _mapped(shape, dtype) if math.prod(shape) >= MIN_MAPPED_CELLS else None
    return np.empty(shape, dtype) if mapped is None else mapped


def is_large(rows: int, columns: int) -> bool:
    return rows * columns >= MIN_MAPPED_CELLS


def stored(values: Any, columns: int) -> Any:
    """Return one of a table's `columns` as it is or, if the table is large, as a mapped copy."""
    is_plain = isinstance(values, np.ndarray) and not values.dtype.hasobject
    if not (is_plain and is_large(len(values), columns)):
        return values
    if (mapped := _mapped(values.shape, values.dtype)) is None:
        return values
    mapped[...] = values
    return mapped


def _mapped(shape: tuple[int, ...], dtype: DTypeLike) -> Array | None:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    block, start = next(((reference(), taken) for reference, taken in _latest), (None, 0))
    if block is None or start + size > len(block):
        block, start = _new_map(max(size, MIN_MAP_BYTES)), 0
    if block is None:
        return None
    _latest[:] = [(weakref.ref(block), start + size + -size % ALIGNMENT)]
    return np.ndarray(shape, dtype, memoryview(block)[start : start + size])


def _new_map(size: int) -> Any:
    """Return None if the cache's disk has no room. The usual temporary folder may be in memory."""
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            # Writing through a map to a full disk would kill the process, so the room comes first.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.writelines(bytes(2**20) for _ in range(math.ceil(size / 2**20)))
            return np.memmap(file, np.uint8, "r+", shape=size)
    return None
