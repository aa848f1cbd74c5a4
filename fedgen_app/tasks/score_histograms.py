"""Rank and threshold a class's scores from their histogram, which sites can add up.

A histogram is `[classes, 2, BINS]`. For each class it counts the other rows and its own rows, by
the log-odds that they were given of that class.
"""

import numpy as np

from fedgen_app.common.arrays import Array

# The bins are narrowest near even odds.
BINS = 1024
EDGES = np.sinh(np.linspace(-4.2, 4.2, BINS - 1))
CENTRES = np.convolve(np.pad(EDGES, 1, mode="edge"), [0.5, 0.5], mode="valid")


def sigmoid(log_odds: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def macro_auc(histogram: Array) -> float | None:
    """Return the mean one-vs-rest AUC, or None if all rows are of one class."""
    others, own = histogram[is_ranked(histogram)].transpose(1, 0, 2)
    if not len(own):
        return None
    wins = (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
    return float(np.mean(wins / (own.sum(axis=1) * others.sum(axis=1))))


def is_ranked(histogram: Array) -> Array:
    """Flag the classes that have both rows of their own and others."""
    return histogram.sum(axis=2).min(axis=1) > 0


def influences(histogram: Array) -> Array:
    """Return how far one row in each cell moves the macro AUC (DeLong et al. 1988)."""
    found, ranked = np.zeros(histogram.shape), is_ranked(histogram)
    totals = histogram[ranked].sum(axis=2, keepdims=True)
    shares = histogram[ranked] / totals
    below = shares.cumsum(axis=2) - shares / 2
    placements = np.stack([1 - below[:, 1], below[:, 0]], axis=1)
    areas = (placements * shares).sum(axis=2, keepdims=True)
    found[ranked] = (placements - areas) / totals / max(ranked.sum(), 1)
    return found


def best_threshold(others: Array, own: Array, metric: str, target: float | None) -> float | None:
    """Return the threshold that maximises `metric`, or that just reaches its `target`.

    Of several that classify these rows alike, it is the median. None means that there is none.
    """
    if not (own.any() and others.any()):
        return None
    found, false = own.sum() - np.cumsum(own)[:-1], others.sum() - np.cumsum(others)[:-1]
    sensitivity, specificity = found / own.sum(), 1 - false / others.sum()
    if target is None:
        scores = (
            2 * found / (found + false + own.sum()) if metric == "f1" else sensitivity + specificity
        )
    elif metric == "sensitivity":
        scores = np.where(sensitivity >= target, specificity, -np.inf)
    else:
        scores = np.where(found / np.maximum(found + false, 1) >= target, sensitivity, -np.inf)
    if not np.isfinite(scores).any():
        return None
    best = np.flatnonzero(scores >= scores.max() - 1e-12)
    return float(1 / (1 + np.exp(-EDGES[best[len(best) // 2]])))
