"""Find the quantiles of residuals from their histograms, which sites can add up."""

import math
from statistics import NormalDist

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.tasks.intervals import student

# Residuals are in standardised units. Away from 0, each bin is 7% wider than the one before.
BINS = 512
EDGES = 1e-4 * np.sinh(np.linspace(-17, 17, BINS + 1))
TAIL = 0.05  # of the labels, on either side of an interval
NORMAL_MARGIN = NormalDist().inv_cdf(1 - TAIL)
MIN_ROWS, MIN_CONFORMAL_ROWS = 3, 40


def histograms(residuals: Array) -> Array:
    """Count each column of `[rows, columns]` by bin."""
    bins = np.searchsorted(EDGES[1:-1], residuals.T)
    return np.array([np.bincount(each, minlength=BINS) for each in bins], dtype=np.int32)


def quantiles(histogram: Array, levels: list[float]) -> Array:
    below = np.concatenate([[0], histogram.cumsum()])
    return np.interp(np.array(levels) * below[-1], below, EDGES)


def margins(histogram: Array) -> list[float] | None:
    """Return the residuals between which a new one falls nine times in ten."""
    rows = int(histogram.sum())
    if rows >= MIN_CONFORMAL_ROWS:
        tail = (TAIL * (rows + 1) - 0.5) / rows
        return list(quantiles(histogram, [tail, 1 - tail]).tolist())
    if rows < MIN_ROWS:
        return None
    # So few rows have no 5% quantile, and are taken to be normal.
    spread = math.sqrt(histogram @ ((EDGES[1:] + EDGES[:-1]) / 2) ** 2 / rows)
    return [sign * student(1 - TAIL, rows) * spread for sign in (-1, 1)]


def even_bins(histogram: Array, count: int) -> tuple[Array, Array]:
    """Return the edges of equal bins over all but the farthest residuals, and each one's share."""
    low, high = quantiles(histogram, [0.005, 0.995])
    edges = np.linspace(low, high, count + 1)
    below = np.concatenate([[0], histogram.cumsum()]) / histogram.sum()
    return edges, np.diff(np.interp(edges, EDGES, below))
