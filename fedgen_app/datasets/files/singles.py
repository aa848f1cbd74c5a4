"""Widen single-precision numbers so that a float32's 0.1 equals the 0.1 of a CSV file or a config.

The result is that of printing the shortest decimal and parsing it, at a tenth of the cost. As in
Schubfach (Giulietti 2020), a decimal step wider than the float's own gives at most one candidate
that rounds to the float. If there is none, the nearest at the next finer step is the shortest.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

CHUNK_SIZE, FRACTION_BITS, EXPONENT_BIAS = 2**14, 23, 127
MAX_PLACES = 11  # beyond which a product with the power of ten is not exact

# By a float's exponent: the decimal places of the wider step, and the reciprocal of that step.
_PLACES = np.ceil((EXPONENT_BIAS + FRACTION_BITS - np.arange(256)) * np.log10(2)).astype(int) - 1
_SCALES = np.array([float(10**n) if 0 <= n <= MAX_PLACES else np.nan for n in _PLACES.tolist()])


def widen(cells: pa.Array) -> pa.Array:
    """Return the cells as doubles, with NaN for a null."""
    singles = cells.to_numpy(zero_copy_only=False)
    doubles = np.empty(len(singles))
    with np.errstate(invalid="ignore"):
        for start in range(0, len(singles), CHUNK_SIZE):
            doubles[start : start + CHUNK_SIZE] = _shortest(singles[start : start + CHUNK_SIZE])
    if len(rest := np.flatnonzero(np.isnan(doubles) & ~np.isnan(singles))):
        doubles[rest] = pa.array(singles[rest]).cast(pa.string()).cast(pa.float64()).to_numpy()
    return pa.array(doubles)


def _shortest(singles: NDArray[np.float32]) -> NDArray[np.float64]:
    """Give NaN for very large and very small numbers, and for some powers of two."""
    bits, exact = singles.view(np.uint32), singles.astype(np.float64)
    scales = _SCALES.take((bits >> FRACTION_BITS).astype(np.uint8))
    coarse = np.rint(exact * scales) / scales
    scales *= 10
    found = np.where(coarse.astype(np.float32) == singles, coarse, np.rint(exact * scales) / scales)
    # Below a power of two the floats lie closer, so the nearest decimal may round to another.
    found[found.astype(np.float32) != singles] = np.nan
    found[singles == 0] = exact[singles == 0]
    return found
