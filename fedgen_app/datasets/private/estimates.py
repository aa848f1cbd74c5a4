"""Estimate a number's distribution from noisy histograms, each zooming in on the one before."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.datasets.private.histograms import CENSUS_EDGES, DIGITS, EMPTY, NUMBERS, WORD, ZERO

# In standard deviations of the noise: a bin that stands alone, and one beside such a bin.
CERTAIN, LIKELY = 4.0, 1.5
BINS, TAIL = 12, 0.03
MIN_SPAN = 0.3  # of a histogram's range, which its values must fill for it to be the last
MIN_SHOWN = 0.8  # of the values, which must show through the noise for their spread to count
OCTILES = np.arange(1, 8) / 8


def denoised(counts: Array, noise: float, certain: float = CERTAIN) -> Array:
    """Keep the bins that noise cannot explain, and the runs of likely ones beside them."""
    kept, likely = counts > certain * noise, counts > LIKELY * noise
    while (grown := likely & (np.convolve(kept, np.ones(3), "same") > 0) | kept).sum() > kept.sum():
        kept = grown
    return counts * kept


@dataclass(frozen=True)
class Distribution:
    """Values are taken to be spread evenly within each bin."""

    edges: Array
    counts: Array  # between the edges
    missing: float  # rows
    are_digits: bool = False  # so that each bin has one value, in its middle
    is_final: bool = False
    noise: float = 0  # the standard deviation of each count

    @classmethod
    def from_census(cls, census: Array, noise: float) -> Self | None:
        """Return None if noise hides all of the column's numbers."""
        digits, counts = denoised(census[ZERO:NUMBERS], noise), np.array(census[NUMBERS + 1 : -1])
        missing = sum(
            census[at] for at, least in ((EMPTY, 2), (WORD, 3)) if census[at] > least * noise
        )
        if not (counts > CERTAIN * noise).any():
            edges = np.append(DIGITS, len(DIGITS)) - 0.5
            return cls(edges, digits, missing, True, True, noise) if digits.any() else None
        np.add.at(counts, CENSUS_EDGES.searchsorted(DIGITS, "right") - 1, digits)
        return cls(CENSUS_EDGES, denoised(counts, noise), missing, noise=noise)

    @property
    def is_flag(self) -> bool:
        """Tell whether it has two neighbouring digits at most, such as 0 and 1."""
        return self.are_digits and bool(np.ptp(self.counts.nonzero()) <= 1)

    def zoomed(self) -> Array:
        """Return the edges of the next histogram, which span the bins that hold the values."""
        shares = self.counts.cumsum() / self.counts.sum()
        first, last = shares.searchsorted([TAIL, 1 - TAIL])
        return np.linspace(self.edges[first], self.edges[last + 1], BINS + 1)

    def updated(self, counts: Array, noise: float) -> "Distribution":
        """Take the counts at the `zoomed` edges. Values beyond them get one more bin each side."""
        inner = self.zoomed()
        edges = np.concatenate([[2 * inner[0] - inner[1]], inner, [2 * inner[-1] - inner[-2]]])
        kept = denoised(counts[1:], noise, certain=3)
        if kept.sum() < MIN_SHOWN * self.counts.sum():  # or it would close in on the tallest bin
            return replace(self, is_final=True)
        found = Distribution(edges, kept, self.missing)
        is_final = np.ptp(found.zoomed()) >= MIN_SPAN * np.ptp(inner)
        return Distribution(edges, kept, self.missing, is_final=bool(is_final), noise=noise)

    def quantiles(self, levels: Array = OCTILES) -> Array:
        filled = self.counts > 0
        above = self.counts[filled].cumsum() / self.counts.sum()
        at = above.searchsorted(levels).clip(max=len(above) - 1)
        inside = (above[at] - levels) * self.counts.sum() / self.counts[filled][at]
        return self.edges[1:][filled][at] - inside * np.diff(self.edges)[filled][at]

    @property
    def moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation."""
        middles, shares = (self.edges[1:] + self.edges[:-1]) / 2, self.counts / self.counts.sum()
        within = 0 if self.are_digits else np.diff(self.edges) ** 2 / 12
        mean = float(shares @ middles)
        return mean, float(shares @ ((middles - mean) ** 2 + within)) ** 0.5
