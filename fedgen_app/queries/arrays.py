"""Encode arrays as Flower does, in numpy's format, without writing or parsing each header anew.

For a small array, that is nearly all of the work.
"""

import io
from functools import lru_cache
from typing import Any

import numpy as np
from flwr.app import Array
from numpy.typing import NDArray

NUMPY = Array(np.zeros(0)).stype
PLAIN_TYPES = {np.dtype(code): str(np.dtype(code)) for code in "?bhiqBHIQefd"}
BY_NAME = {name: dtype for dtype, name in PLAIN_TYPES.items()}


def to_array(values: NDArray[Any]) -> Array:
    """Return the same as `Array(values)`."""
    if not ((name := PLAIN_TYPES.get(values.dtype)) and values.flags.c_contiguous):
        return Array(values)
    array = Array.__new__(Array)  # its constructor takes longer to tell its three forms apart
    data = b"".join([_header(name, values.shape), values.data])
    vars(array).update(dtype=name, shape=values.shape, stype=NUMPY, data=data, is_dirty=True)
    return array


def view_of(array: Array) -> NDArray[Any]:
    """Return the same as `array.numpy()`, but perhaps read-only."""
    if array.stype == NUMPY and (dtype := BY_NAME.get(array.dtype)) is not None:
        header = _header(array.dtype, shape := tuple(array.shape))
        if array.data.startswith(header):
            return np.ndarray(shape, dtype, array.data, len(header))
    return array.numpy()


@lru_cache(maxsize=4096)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    fields = {"descr": BY_NAME[dtype].str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()
