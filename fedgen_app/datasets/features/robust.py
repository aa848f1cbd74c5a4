"""Compute moments that outliers cannot move, and quantiles that reveal no row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# In third quartiles of the distance from the median. For a normal variable, 9 standard deviations.
FENCE = 8
MAX_BINS, POINTS_INTERPOLATED = 8, 100
SOLVABLE = 2  # so many values follow from a mean and a variance, if the others are known


@dataclass(frozen=True)
class Moments:
    """Each array has an entry per column. Outliers are in `count`, and not in mean or variance."""

    count: NDArray[np.intp]
    outliers: NDArray[np.intp]
    mean: Matrix
    variance: Matrix


def moments(block: Matrix, ordered: Matrix, robust: bool, hide_rare: bool) -> Moments:
    """Take the moments of `[columns, rows]`, which `ordered` holds sorted. NaN is missing.

    With `protects`, a column in which only one or two rows differ is reported as constant.
    """
    values, count = block.copy(), _present_count(ordered)
    inliers, columns, last = count.copy(), np.arange(len(block)), np.maximum(count - 1, 0)
    if robust:
        # The fence lies at least this far out, so most columns need no closer look.
        low, median, high = (ordered[columns, last * eighths // 8] for eighths in (2, 4, 6))
        min_fence = FENCE * np.minimum(median - low, high - median)
        farthest = np.maximum(median - ordered[:, 0], ordered[columns, last] - median)
        is_plain = (min_fence > 0) & (farthest <= min_fence)
        if len(rest := np.flatnonzero(~is_plain | (count < MAX_BINS))):
            kept = _inliers(block[rest], ordered[rest], count[rest], hide_rare)
            values[rest], inliers[rest] = np.where(kept, block[rest], np.nan), kept.sum(axis=1)
    gaps = np.isnan(values) if inliers.min() < block.shape[1] else slice(0)
    values[gaps] = 0
    mean = values.sum(axis=1) / np.maximum(inliers, 1)
    values -= mean[:, None]
    values[gaps] = 0
    variance = np.square(values, out=values).sum(axis=1) / np.maximum(inliers, 1)
    return Moments(count, count - inliers, mean, variance)


def _present_count(ordered: Matrix) -> NDArray[np.intp]:
    """Count the values in each sorted column, where the missing ones come last."""
    count = np.full(len(ordered), ordered.shape[1])
    for column in np.flatnonzero(np.isnan(ordered[:, -1:]).any(axis=1)):
        count[column] = ordered[column].searchsorted(np.nan)
    return count


def quantiles(ordered: Matrix, min_count: int) -> list[list[float]]:
    """Return each sorted column's octiles, or with few values its quartiles, median or nothing.

    Each is the mean of `min_count` neighbouring values. No value is in two, and the smallest and
    largest are in none.
    """
    padded = padded_quantiles(ordered, min_count)
    return [each[~np.isnan(each)].tolist() for each in padded]


def padded_quantiles(ordered: Matrix, min_count: int) -> Matrix:
    """Return the `quantiles` as `[columns, 7]`, with NaN after each column's last."""
    count = _present_count(ordered)
    found = np.full((len(count), MAX_BINS - 1), np.nan)
    for bins in (MAX_BINS, 4, 2):
        if len(columns := np.flatnonzero(count >= bins * min_count)):
            firsts = np.arange(1, bins)[:, None] * count[columns] // bins - min_count // 2
            # The neighbours come first, since numpy is slow to reduce a short last axis.
            near = ordered[columns, firsts + np.arange(min_count)[:, None, None]]
            # Beside a run of equal values, the mean would show the one that differs.
            middle = near[min_count // 2]
            is_tied = (near == middle).sum(axis=0) >= max(min_count - SOLVABLE, 2)
            found[columns, : bins - 1] = np.where(is_tied, middle, sum(near) / min_count).T
            if len(columns) == len(count):
                break
            count[columns] = 0
    return found


def pool_quantiles(sites: Sequence[Sequence[float]], weights: Sequence[float]) -> list[float]:
    """Return the octiles of all the sites' values together, from each site's own quantiles."""
    present = [(own, weight) for own, weight in zip(sites, weights, strict=True) if own]
    if not present:
        return []
    groups = []  # the quantiles and weights of the sites that have equally many
    for bins in {len(own) + 1 for own, _ in present}:
        edges, alike = zip(*(each for each in present if len(each[0]) + 1 == bins), strict=True)
        groups.append((np.array(edges), np.array(alike)))
    points = np.unique(np.concatenate([edges.ravel() for edges, _ in groups]))
    points = points[:: max(1, len(points) // POINTS_INTERPOLATED)]
    below = sum(alike @ _share_below(points, edges) for edges, alike in groups)
    levels = np.arange(1, MAX_BINS) / MAX_BINS * sum(weight for _, weight in present)
    pooled = np.interp(levels, below, points)
    # A value that fills several bins is a jump, with nothing between it and the value below.
    reached = points[np.minimum(np.searchsorted(below, levels * (1 - 1e-9)), len(points) - 1)]
    tied = np.concatenate([edges[:, 1:][edges[:, 1:] == edges[:, :-1]] for edges, _ in groups])
    return list(np.where(np.isin(reached, tied), reached, pooled).tolist())


def _share_below(points: Matrix, edges: Matrix) -> Matrix:
    """Interpolate `[sites, points]` between each site's quantiles, and one bin beyond each end."""
    steps = np.diff(edges, axis=1) if edges.shape[1] > 1 else np.zeros_like(edges)
    edges = np.hstack([edges[:, :1] - 2 * steps[:, :1], edges, edges[:, -1:] + 2 * steps[:, -1:]])
    filled = np.zeros((len(edges), len(points)))
    for low, high in zip(edges.T[:-1, :, None], edges.T[1:, :, None], strict=True):
        share, is_jump = points - low, ~(high > low)
        share /= np.where(is_jump, 1, high - low)
        share[is_jump[:, 0]] = points >= high[is_jump[:, 0]]
        filled += share.clip(0, 1, out=share)
    return filled / (edges.shape[1] - 1)


def _inliers(
    block: Matrix, ordered: Matrix, count: NDArray[np.intp], hide_rare: bool
) -> NDArray[np.bool_]:
    columns, last = np.arange(len(block)), np.maximum(count - 1, 0)
    median = ordered[columns, last // 2]
    distances = np.abs(block - median[:, None])
    ranked = np.sort(distances, axis=1)
    # Ties with the median do not count, or a column of mostly zeros would have no spread.
    rounding = 1e-9 * ranked[columns, last * 9 // 10]
    ties = np.minimum((ranked <= rounding[:, None]).sum(axis=1), last)
    fence = FENCE * ranked[columns, ties + (last - ties) * 3 // 4]
    if hide_rare:
        ends = np.array([ordered[:, 0], ordered[columns, last]])
        is_flag = (np.abs(ends - 0.5) == 0.5).all(axis=0)
        fence[(count - ties <= SOLVABLE) & ~is_flag] = 0
    return distances <= fence[:, None]
