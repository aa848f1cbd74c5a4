"""Several layers share these array types and helpers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]
Numbers = NDArray[np.float64]


def factorize(values: Array) -> tuple[list[Any], Indices]:
    """Return the distinct values in order of appearance, and each value's index among them."""
    items = values.tolist()
    indices = {value: index for index, value in enumerate(dict.fromkeys(items))}
    return list(indices), np.fromiter(map(indices.__getitem__, items), np.int64, len(items))
