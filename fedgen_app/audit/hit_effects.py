"""How far each site, or block of time, lies above the pooled hit rates, whatever its classes.

In log odds, a cell's hits are a class's effect plus a unit's effect. An offset in a feature raises
one class's hits and lowers another's; where units differ in that lopsided way, a third, random
effect takes it up.
"""

import numpy as np
from scipy.special import chdtrc

from fedgen_app.audit.heterogeneity import Effects
from fedgen_app.audit.sample import Array, ratio

LOPSIDED_BELOW = 0.01


def hit_effects(figures: Array, extra: Array) -> Effects:
    """`figures`, by unit and class: hits above the class's rate, their variance, and blurring's.

    `extra` is what blurring and dependent rows add to the variance of a unit's total.
    """
    excess, information, blurred = figures.transpose(2, 0, 1)
    total, cells = information.sum(axis=1), ratio(excess, information)
    means, one_set = excess.sum(axis=1) / total, np.zeros(len(total), dtype=np.int64)
    freedom = np.count_nonzero(information) - len(total) - information.any(axis=0).sum() + 1
    if freedom < 1:  # no two units share two classes, so an offset looks like a weaker relation
        return Effects(means, np.zeros_like(means), one_set)
    precision = ratio(information**2, information * (1 + extra / total)[:, None] + 2 * blurred)
    by_class, curvature, misfit = _within_units(cells, precision)
    lopsided = 0.0
    if chdtrc(freedom, misfit) < LOPSIDED_BELOW:
        lopsided = (misfit - freedom) / np.trace(curvature) * len(total) / (len(total) - 1)
        by_class, curvature, _ = _within_units(cells, precision / (1 + lopsided * precision))
    weights = total**2 / (total + extra + lopsided * np.square(information).sum(axis=1))

    # The classes' effects that suit both the contrasts within units and the units' means.
    mixes = information / total[:, None]
    both = curvature + mixes.T * weights @ mixes
    shift = np.linalg.lstsq(both, mixes.T @ (weights * (means - mixes @ by_class)))[0]
    borrowed = float(shift @ curvature @ shift)
    return Effects(means - mixes @ (by_class + shift), weights, one_set, borrowed)


def _within_units(cells: Array, precision: Array) -> tuple[Array, Array, float]:
    """The classes' effects from contrasts within units, their information, and the misfit."""
    shares = precision / precision.sum(axis=1, keepdims=True)
    contrasts = cells - (shares * cells).sum(axis=1, keepdims=True)
    curvature = np.diag(precision.sum(axis=0)) - precision.T @ shares
    pull = (precision * contrasts).sum(axis=0)
    by_class = np.linalg.lstsq(curvature, pull, rcond=1e-10)[0]
    return by_class, curvature, float((precision * contrasts**2).sum() - pull @ by_class)
