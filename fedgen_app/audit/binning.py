"""Assign each row of a feature to a bin, so that its effect on the label may take any shape."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgen_app.common.arrays import Array

EMPTY = 0  # the bin of a missing or unknown value
EVEN_EDGES = np.linspace(-4, 4, 65)  # in standard deviations
# A skewed number has most of its values near zero, so it gets edges in geometric steps too.
STEPS, MAGNITUDES = 2, 24
JUST_BELOW, NEAR_ZERO, FAR = 0.99, 1e-5, 4.5


@dataclass(frozen=True)
class Binning:
    """Indices count within one feature's `width` inputs. After `EMPTY` come values, then ranges."""

    width: int
    one_hots: tuple[int, int] = (0, 0)  # the first, and the one after the last
    number: int | None = None
    missing: int | None = None  # the input that flags an empty cell
    centre: float = 0  # of the number, in the user's unit
    scale: float = 1
    is_text: bool = False  # then the only value is "not empty"
    is_latest: bool = False  # whether the feature is a sequence, whose last step is read

    @property
    def first_range(self) -> int:
        return 1 + self.is_text + self.one_hots[1] - self.one_hots[0]

    @property
    def count(self) -> int:
        return self.first_range + (0 if self.number is None else len(self.edges) + 1)

    @cached_property
    def edges(self) -> Array:
        """Return the edges between the ranges of the standardised number."""
        top = np.ceil(STEPS * np.log2(EVEN_EDGES[-1] * self.scale))
        sizes = JUST_BELOW * 2 ** ((top - np.arange(MAGNITUDES)) / STEPS)
        sizes = np.append(sizes, NEAR_ZERO * self.scale)
        geometric = (np.concatenate([-sizes, sizes]) - self.centre) / self.scale
        return np.sort(np.concatenate([EVEN_EDGES, geometric.clip(-FAR, FAR)])).astype(np.float32)

    def codes(self, inputs: Array) -> Array:
        """Return the bin of each row of `[rows, width]`."""
        if self.is_text:
            return np.where(inputs.any(axis=1), 1, EMPTY)
        codes = np.full(len(inputs), EMPTY)
        if self.number is not None:
            codes = self.first_range + np.searchsorted(self.edges, inputs[:, self.number])
        if self.missing is not None:
            codes[inputs[:, self.missing] > 0] = EMPTY
        if (is_on := inputs[:, slice(*self.one_hots)] > 0).size:
            codes = np.where(is_on.any(axis=1), 1 + is_on.argmax(axis=1), codes)
        if self.missing is not None and self.number is None:  # a category has a value for that
            codes[codes == 1 + self.missing] = EMPTY
        return codes


def mid_ranks(rows: Array) -> Array:
    """Return the share of the rows that lies below the middle of each range."""
    return np.asarray((rows.cumsum() - rows / 2) / max(rows.sum(), 1))


def rank_kernel(binning: Binning, rows: Array, bandwidth: float) -> Array:
    """Return the weights that smooth over the ranges whose `rows` are close in rank."""
    kernel, first = np.eye(binning.count), binning.first_range
    ranks = mid_ranks(rows[first:])
    kernel[first:, first:] = np.exp(-np.square((ranks[:, None] - ranks) / bandwidth) / 2)
    return kernel
