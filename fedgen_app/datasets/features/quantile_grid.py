"""Find a number's octiles over all sites from a sum: that of their distributions on one grid."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedgen_app.datasets.features.robust import MAX_BINS, Matrix

# The grid spans 4 standard deviations or more on either side, and an octile lies within 2.7.
POINTS, MIN_STEPS_PER_DEVIATION = 1024, 64
TIED_SHARE = 1 / 32  # of the values within one step, which are then taken to be equal
NARROW = 1e-4  # in steps


class Grid(NamedTuple):
    """The step is a power of two, so that whole numbers lie on the grid and rounding leaves it."""

    first: int
    step: float

    @classmethod
    def around(cls, centre: float, spread: float) -> "Grid":
        finest = max(spread / MIN_STEPS_PER_DEVIATION, abs(centre) * 1e-12, 1e-30)
        step = 2.0 ** math.floor(math.log2(finest * 1.001))
        return cls(round(centre / step) - POINTS // 2, step)

    def rows_below(self, sites: Sequence[Sequence[float]], rows: Sequence[float]) -> Matrix:
        """Interpolate between each site's quantiles, and end with the sites' total rows."""
        below = np.zeros(POINTS + 1)
        for count in {*map(len, sites)} - {0}:
            alike = [at for at, own in enumerate(sites) if len(own) == count]
            edges = np.array([sites[at] for at in alike]) / self.step - self.first
            weights = np.array([rows[at] for at in alike], np.float64)
            below += np.append(_ramps(edges, weights / (count + 1)), weights.sum())
        return below

    def octiles(self, below: Matrix) -> list[float]:
        *_, total = below
        if not total:
            return []
        shares = np.maximum.accumulate(below[:-1] / total).round(9)
        levels = np.arange(1, MAX_BINS) / MAX_BINS
        after = shares.searchsorted(levels).clip(1, POINTS - 1)
        # Interpolating puts up to a bin's rows between two tied values, such as 0 and 1.
        for low, high in pairwise(np.flatnonzero(np.diff(shares) >= TIED_SHARE) + 1):
            if shares[high - 1] - shares[low] <= 1 / MAX_BINS:
                after[(low < after) & (after < high)] = high
        gain = shares[after] - shares[after - 1]
        back = ((shares[after] - levels) / gain.clip(min=1e-9)).clip(0, 1) * (gain < TIED_SHARE)
        return list(((self.first + after - back.round(4)) * self.step).tolist())


def _ramps(edges: Matrix, weights: Matrix) -> Matrix:
    """Spread each site's weight evenly within each of its bins, and two bins beyond each end."""
    widths = np.diff(edges, axis=1) if edges.shape[1] > 1 else np.zeros_like(edges)
    edges = np.hstack([edges[:, :1] - 2 * widths[:, :1], edges, edges[:, -1:] + 2 * widths[:, -1:]])
    low, high, mass = edges[:, :-1].ravel(), edges[:, 1:].ravel(), weights.repeat(len(edges.T) - 1)
    is_tie = high - low < NARROW
    slopes = np.where(is_tie, 0, mass / (high - low).clip(min=NARROW))

    def reached(points: Matrix, values: Matrix) -> Matrix:
        cells = np.ceil(points - NARROW).clip(0, POINTS).astype(np.int64)
        return np.bincount(cells, values, POINTS + 1)[:-1].cumsum()

    rising = reached(low, slopes) - reached(high, slopes)
    return (
        rising * np.arange(POINTS) - reached(low, slopes * low) + reached(high, mass + slopes * low)
    )
