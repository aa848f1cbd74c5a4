"""Measure how well a feature separates the classes (d'), and the slope of their relation.

Neither changes with label skew or with a constant offset in the feature. A shortcut changes both.
Another unit changes only the slope, and a wider range of a true cause only d'.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from fedgen_app.audit.sample import sum_by
from fedgen_app.common.arrays import Array

MIN_ROWS = 20  # outside the largest class: fewer give a biased slope
NEWTON_STEPS = 25
TINY = 1e-12


class Association(NamedTuple):
    """A weight is the inverse of an estimate's variance, and 0 where there is no estimate."""

    d_prime: float = 0  # the classes' distance in standard deviations
    d_prime_weight: float = 0
    slope: float = 0
    slope_weight: float = 0


def binary_association(scores: Array, truth: Array, clusters: Array) -> Association:
    if min(truth.sum(), (~truth).sum()) < MIN_ROWS or np.ptp(scores) < TINY:
        return Association()
    weights = 1 / np.where(truth, truth.sum(), (~truth).sum())
    rows = scores, truth, weights, clusters
    return Association(*_d_prime(*rows), *_logit_fit(*rows))


def _d_prime(scores: Array, truth: Array, weights: Array, clusters: Array) -> tuple[float, float]:
    """Estimate d' from the area under the ROC curve, which is robust to skew and outliers."""
    wins = np.empty_like(weights)  # the share of the other class that a row is rightly ordered with
    for own, sign in ((truth, 1), (~truth, -1)):
        others, mine = np.sort(sign * scores[~own]), sign * scores[own]
        ranks = others.searchsorted(mine) + others.searchsorted(mine, "right")
        wins[own] = ranks / 2 / len(others)
    row = weights.max() / 2  # half a wrong row keeps a perfect order finite
    area = np.clip(wins[truth].mean(), row / 2, 1 - row / 2)
    variance = _variance(weights * (wins - area), clusters) + row**2
    quantile = ndtri(area)
    return float(np.sqrt(2) * quantile), float(np.exp(-(quantile**2)) / (4 * np.pi * variance))


def _logit_fit(scores: Array, truth: Array, weights: Array, clusters: Array) -> tuple[float, float]:
    """Fit the slope of a logistic regression on the score, with the classes weighted alike."""
    positive, negative = scores[truth], scores[~truth]
    if negative.max() <= positive.min() or positive.max() <= negative.min():  # separable
        return 0, 0  # since any steeper slope fits better
    design = np.column_stack([np.ones_like(scores), scores - np.average(scores, weights=weights)])
    fit = np.zeros(2)
    for _ in range(NEWTON_STEPS):
        fitted = expit(design @ fit)
        hessian = design.T * (weights * fitted * (1 - fitted)) @ design
        bread = np.linalg.inv(hessian + TINY * np.eye(2))
        influences = design @ bread * (weights * (truth - fitted))[:, None]
        fit += influences.sum(axis=0)
        if np.abs(design @ influences.sum(axis=0)).max() < 1e-3:
            # Hardly a miss makes for small residuals, so the model's own variance is a floor.
            variance = max(2 * bread[1, 1] / len(truth), _variance(influences[:, 1], clusters))
            return float(fit[1]), float(1 / variance)
    return 0, 0


def numeric_association(values: Array, expected: Array, clusters: Array) -> Association:
    """Regress a number on its class's pooled mean, which `expected` gives."""
    if len(values) - np.unique(expected, return_counts=True)[1].max() < MIN_ROWS:
        return Association()
    spread = expected - expected.mean()
    influence = spread / (spread @ spread)
    slope = influence @ values
    residuals = values - values.mean() - slope * spread
    variance, noise = _variance(influence * residuals, clusters), residuals.var() + TINY
    uncertainty = (variance + slope**2 / (2 * len(values))) / noise
    return Association(slope / np.sqrt(noise), 1 / uncertainty, slope, 1 / variance)


def _variance(influences: Array, clusters: Array) -> float:
    """Return the variance of a sum of influences, by row or by cluster, whichever is more."""
    return float(max(influences @ influences, np.square(sum_by(clusters, influences)).sum(), TINY))
