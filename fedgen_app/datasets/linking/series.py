"""Detect rows that are really a series: overlapping windows, or readings close in time."""

import numpy as np

from fedgen_app.common.arrays import Indices, Numbers
from fedgen_app.datasets.linking.duplicates import Points, evenly_spaced
from fedgen_app.datasets.linking.graph import NO_EDGES, Edges
from fedgen_app.datasets.overlap import hash_floats, mix_bits

SHORTEST_WINDOW, LONGEST_MATCH, WINDOWS_PROBED = 4, 16, 6
MIN_ROWS, PAIRS_SAMPLED = 60, 500
# Of the difference between any two rows: at most this between neighbours, and this much more
# between rows a fifth of the series apart. A column that merely rises gains 0.24.
NEIGHBOURS_DIFFER, DISTANT_GAIN = 0.6, 0.3
BURST_GAP, IN_BURSTS = 0.05, 0.3  # of the mean gap in time, and of the gaps


def overlapping_windows(windows: Numbers) -> Edges:
    """Join each row of `[rows, steps]` to those whose end it begins with, in any row order."""
    rows, length = windows.shape
    size = min(max(length // 4, 3), LONGEST_MATCH)
    if length < SHORTEST_WINDOW or not _seem_to_overlap(windows, size):
        return NO_EDGES
    cells = hash_floats(np.ascontiguousarray(windows))
    hashes = np.zeros((rows, length - size + 1), np.uint64)
    for step in range(size):
        hashes = mix_bits(hashes + cells[:, step : step + hashes.shape[1]])
    varies = (windows[:, 1:size] != windows[:, :1]).any(axis=1)
    starts = np.flatnonzero(varies)[np.argsort(hashes[varies, 0])]
    indices = hashes[starts, 0].searchsorted(hashes[:, 1:]).clip(max=len(starts) - 1)
    earlier, shifts = (hashes[starts[indices], 0] == hashes[:, 1:]).nonzero()
    later = starts[indices[earlier, shifts]]
    # Smooth readings repeat a short stretch by chance, but not up to the window's end.
    agree = cells[earlier, -1] == cells[later, length - 2 - shifts]
    return np.array([earlier[agree], later[agree]])


def bursts(times: Numbers, must_be_usual: bool) -> Edges:
    """Join rows whose times are nearly identical. Equal ones may be no more than the same day."""
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    gaps = np.diff(times[order])
    if not gaps.any():
        return NO_EDGES
    close = gaps < BURST_GAP * gaps.mean()
    if must_be_usual and close.mean() < IN_BURSTS:
        return NO_EDGES
    return np.array([order[:-1][close], order[1:][close]])


def is_series(order: Indices, points: Points, labels: Indices | None) -> bool:
    """Tell whether neighbours in this order are alike, in many columns or in their `labels`."""
    if len(order) < MIN_ROWS:
        return False
    lag = len(order) // 5
    indices = np.arange(0, len(order) - lag, max(1, len(order) // PAIRS_SAMPLED))
    rows, others = order[indices], (order[indices + 1], order[indices + lag])
    near, far = ((points[rows] - points[np.array(others)]) ** 2).mean(axis=1) / 2
    alike = np.count_nonzero((near < NEIGHBOURS_DIFFER) & (far - near > DISTANT_GAIN))
    if alike and alike >= min(max(points.shape[1] / 3, 2), points.shape[1]):
        return True
    if labels is None or (impurity := 1 - ((np.bincount(labels) / len(labels)) ** 2).sum()) == 0:
        return False
    near, far = ((labels[rows] != labels[each]).mean() / impurity for each in others)
    margin = 3 / np.sqrt(len(rows) * impurity)  # a rare class gives noisy rates
    return bool(near < NEIGHBOURS_DIFFER and far - near > max(DISTANT_GAIN, margin))


def _seem_to_overlap(windows: Numbers, size: int) -> bool:
    """Look for a few rows' first readings within other rows, which is quick."""
    misses = 0
    later = windows.T[1 : windows.shape[1] - size + 1]
    for head in windows[evenly_spaced(len(windows), WINDOWS_PROBED + 2)[1:-1], :size]:
        found = 0
        if (begins := later == head[0]).any():
            steps, rows = np.divmod(np.flatnonzero(begins), len(windows))
            stretches = windows[rows[:, None], steps[:, None] + 1 + np.arange(size)]
            found = (stretches == head).all(axis=1).sum()
        misses += not (0 < found <= windows.shape[1] and len(set(head.tolist())) > 2)
        if 2 * misses > WINDOWS_PROBED:
            return False
    return True
