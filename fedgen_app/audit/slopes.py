"""How clearly a feature parts the classes, and how steeply it goes with them.

Neither changes with label skew or with a constant offset in the feature. A shortcut changes both.
Another unit changes only the slope, and a wider range of a true cause only the clarity.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from fedgen_app.audit.sample import Array, sum_by

FEWEST_ROWS = 20  # outside the largest class: fewer give a biased slope
NEWTON_STEPS = 25
TINY = 1e-12


class Steepness(NamedTuple):
    """A weight is the inverse of a figure's variance, and 0 where there is no figure."""

    clarity: float = 0  # the classes' distance in standard deviations
    clarity_weight: float = 0
    slope: float = 0
    slope_weight: float = 0


def of_two_classes(scores: Array, truth: Array, clusters: Array) -> Steepness:
    if min(truth.sum(), (~truth).sum()) < FEWEST_ROWS or np.ptp(scores) < TINY:
        return Steepness()
    weights = 1 / np.where(truth, truth.sum(), (~truth).sum())
    return Steepness(
        *_clarity(scores, truth, weights, clusters), *_log_odds(scores, truth, weights, clusters)
    )


def _clarity(scores: Array, truth: Array, weights: Array, clusters: Array) -> tuple[float, float]:
    """From the area under the ROC curve, which neither skewed nor wild values upset."""
    wins = np.empty_like(weights)  # the share of the other class that a row is rightly ordered with
    for own, sign in ((truth, 1), (~truth, -1)):
        others, mine = np.sort(sign * scores[~own]), sign * scores[own]
        wins[own] = (
            (others.searchsorted(mine) + others.searchsorted(mine, "right")) / 2 / len(others)
        )
    row = weights.max() / 2  # half a wrong row keeps a perfect order finite
    area = np.clip(wins[truth].mean(), row / 2, 1 - row / 2)
    variance = _variance(weights * (wins - area), clusters) + row**2
    quantile = ndtri(area)
    return float(np.sqrt(2) * quantile), float(np.exp(-(quantile**2)) / (4 * np.pi * variance))


def _log_odds(scores: Array, truth: Array, weights: Array, clusters: Array) -> tuple[float, float]:
    """Their slope on the score, with the classes weighted alike."""
    yes, no = scores[truth], scores[~truth]
    if no.max() <= yes.min() or yes.max() <= no.min():  # then any steeper slope fits better
        return 0, 0
    design = np.column_stack([np.ones_like(scores), scores - np.average(scores, weights=weights)])
    fit = np.zeros(2)
    for _ in range(NEWTON_STEPS):
        chances = expit(design @ fit)
        curvature = design.T * (weights * chances * (1 - chances)) @ design
        bread = np.linalg.inv(curvature + TINY * np.eye(2))
        pulls = design @ bread * (weights * (truth - chances))[:, None]
        fit += pulls.sum(axis=0)
        if np.abs(design @ pulls.sum(axis=0)).max() < 1e-3:
            # Hardly a miss makes for small residuals, so the model's own variance is the least.
            variance = max(2 * bread[1, 1] / len(truth), _variance(pulls[:, 1], clusters))
            return float(fit[1]), float(1 / variance)
    return 0, 0


def of_a_number(values: Array, expected: Array, clusters: Array) -> Steepness:
    """The slope is that of the number on its class's pooled mean, which `expected` gives."""
    if len(values) - np.unique(expected, return_counts=True)[1].max() < FEWEST_ROWS:
        return Steepness()
    spread = expected - expected.mean()
    influence = spread / (spread @ spread)
    slope = influence @ values
    residuals = values - values.mean() - slope * spread
    variance, noise = _variance(influence * residuals, clusters), residuals.var() + TINY
    uncertainty = (variance + slope**2 / (2 * len(values))) / noise
    return Steepness(slope / np.sqrt(noise), 1 / uncertainty, slope, 1 / variance)


def _variance(pulls: Array, clusters: Array) -> float:
    """Of a sum of rows' pulls, as independent rows or as clusters, whichever is more."""
    return float(max(pulls @ pulls, np.square(sum_by(clusters, pulls)).sum(), TINY))
