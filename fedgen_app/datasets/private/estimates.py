"""Estimate a number's distribution from noisy histograms, each zooming in on the one before."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.datasets.private.histograms import CENSUS_EDGES, EMPTY, NUMBERS, ONE, ZERO

# In standard deviations of the noise: a bin that stands alone, and one beside such a bin.
CERTAIN, LIKELY = 4.0, 1.5
BINS, TAIL = 12, 0.03
MIN_SPAN = 0.3  # of a histogram's range, which its values must fill for it to be the last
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
    is_flag: bool = False  # whether it has only 0 and 1
    is_final: bool = False

    @classmethod
    def from_census(cls, census: Array, noise: float) -> Self | None:
        """Return None if noise hides all of the column's numbers."""
        zeros, ones = (each * (each > CERTAIN * noise) for each in census[[ZERO, ONE]])
        counts = np.array(census[NUMBERS + 1 : -1])
        missing = max(census[EMPTY] * (census[EMPTY] > 2 * noise), 0)
        if not (counts > CERTAIN * noise).any():
            flags = census[[ZERO, ONE]].clip(min=noise / 2)
            return (
                cls(np.array([-0.5, 0.5, 1.5]), flags, missing, True, True)
                if zeros + ones
                else None
            )
        for value, count in ((0, zeros), (1, ones)):
            counts[CENSUS_EDGES.searchsorted(value, "right") - 1] += count
        return cls(CENSUS_EDGES, denoised(counts, noise), missing)

    def zoomed(self) -> Array:
        """Return the edges of the next histogram, which span the bins that hold the values."""
        shares = self.counts.cumsum() / self.counts.sum()
        first, last = shares.searchsorted([TAIL, 1 - TAIL])
        return np.linspace(self.edges[first], self.edges[last + 1], BINS + 1)

    def updated(self, counts: Array, noise: float) -> "Distribution":
        """Take the counts at the `zoomed` edges. Values beyond them get one more bin each side."""
        inner = self.zoomed()
        edges = np.concatenate([[2 * inner[0] - inner[1]], inner, [2 * inner[-1] - inner[-2]]])
        if not (kept := denoised(counts[1:], noise, certain=3)).any():
            return Distribution(self.edges, self.counts, self.missing, is_final=True)
        found = Distribution(edges, kept, self.missing)
        is_final = np.ptp(found.zoomed()) >= MIN_SPAN * np.ptp(inner)
        return Distribution(edges, kept, self.missing, is_final=bool(is_final))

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
        within = 0 if self.is_flag else np.diff(self.edges) ** 2 / 12
        mean = float(shares @ middles)
        return mean, float(shares @ ((middles - mean) ** 2 + within)) ** 0.5
