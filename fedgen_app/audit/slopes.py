"""How steeply a feature and the label go together, and how clearly it parts the classes.

Neither changes with label skew or with a constant offset in the feature.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fedgen_app.audit.sample import Array, sum_by

FEWEST_ROWS = 20  # outside the largest class: fewer give a biased slope
NEWTON_STEPS = 25
TINY = 1e-12


class Steepness(NamedTuple):
    """A weight is the inverse of a figure's variance, and 0 where there is no figure."""

    slope: float = 0
    slope_weight: float = 0
    clarity: float = 0  # the classes' distance in standard deviations, whatever the feature's unit
    clarity_weight: float = 0


def of_two_classes(scores: Array, truth: Array, clusters: Array) -> Steepness:
    """The slope is that of the log odds on the score, with the classes weighted alike.

    It stays the same where a site has more high values, or a wider range, of a true cause.
    """
    if min(truth.sum(), (~truth).sum()) < FEWEST_ROWS or np.ptp(scores) < TINY:
        return Steepness()
    weights = 1 / np.where(truth, truth.sum(), (~truth).sum())
    # Half a wrong row in each class keeps the slope finite where the classes do not overlap.
    targets = truth + (0.5 - truth) * weights / (1 + weights)
    design = np.column_stack([np.ones_like(scores), scores - np.average(scores, weights=weights)])
    fit = np.zeros(2)
    for _ in range(NEWTON_STEPS):
        chances = expit(design @ fit)
        bread = np.linalg.inv(
            design.T * (weights * chances * (1 - chances)) @ design + TINY * np.eye(2)
        )
        pulls = design @ bread * (weights * (targets - chances))[:, None]
        fit += pulls.sum(axis=0)
        if np.abs(design @ pulls.sum(axis=0)).max() < 1e-3:
            break
    else:
        return Steepness()
    # Hardly a miss makes for small residuals, so the model's own variance is the least.
    variance = max(2 * bread[1, 1] / len(truth), _variance(pulls[:, 1], clusters))
    noise = np.sqrt((scores[truth].var() + scores[~truth].var()) / 2 + TINY)
    clarity = (scores[truth].mean() - scores[~truth].mean()) / noise
    return Steepness(fit[1], 1 / variance, clarity, 1 / (weights @ weights * (1 + clarity**2 / 8)))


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
    return Steepness(slope, 1 / variance, slope / np.sqrt(noise), 1 / uncertainty)


def _variance(pulls: Array, clusters: Array) -> float:
    """Of a sum of rows' pulls, as independent rows or as clusters, whichever is more."""
    return float(max(pulls @ pulls, np.square(sum_by(clusters, pulls)).sum(), TINY))
