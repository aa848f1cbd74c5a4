"""Estimate how far each site or block of time lies above the pooled hit rates, given its classes.

In log odds, a cell's hits are a class's effect plus a unit's effect. An offset in a feature raises
one class's hits and lowers another's. Where units differ in that way, a random interaction of unit
and class absorbs it.
"""

import numpy as np
from scipy.special import chdtrc

from fedgen_app.audit.heterogeneity import Effects
from fedgen_app.audit.sample import ratio
from fedgen_app.common.arrays import Array

INTERACTION_ALPHA = 0.01


def hit_effects(counts: Array, extra: Array) -> Effects:
    """Fit the units' effects to `counts`: by unit and class, excess hits and two variances.

    Those are sampling's and rounding's. `extra` is what rounding and clusters add to a unit's.
    """
    excess, information, rounding = counts.transpose(2, 0, 1)
    total, cells = information.sum(axis=1), ratio(excess, information)
    means, one_stratum = excess.sum(axis=1) / total, np.zeros(len(total), dtype=np.int64)
    dof = np.count_nonzero(information) - len(total) - information.any(axis=0).sum() + 1
    if dof < 1:  # no two units share two classes, so an offset looks like a weaker relation
        return Effects(means, np.zeros_like(means), one_stratum)
    precision = ratio(information**2, information * (1 + extra / total)[:, None] + 2 * rounding)
    by_class, hessian, residual = _within_units(cells, precision)
    interaction = 0.0
    if chdtrc(dof, residual) < INTERACTION_ALPHA:
        interaction = (residual - dof) / np.trace(hessian) * len(total) / (len(total) - 1)
        by_class, hessian, _ = _within_units(cells, precision / (1 + interaction * precision))
    weights = total**2 / (total + extra + interaction * np.square(information).sum(axis=1))

    # The classes' effects that suit both the contrasts within units and the units' means.
    mixes = information / total[:, None]
    both = hessian + mixes.T * weights @ mixes
    shift = np.linalg.lstsq(both, mixes.T @ (weights * (means - mixes @ by_class)))[0]
    borrowed = float(shift @ hessian @ shift)
    return Effects(means - mixes @ (by_class + shift), weights, one_stratum, borrowed)


def _within_units(cells: Array, precision: Array) -> tuple[Array, Array, float]:
    """Return the class effects from contrasts within units, their information and residual Q."""
    shares = precision / precision.sum(axis=1, keepdims=True)
    contrasts = cells - (shares * cells).sum(axis=1, keepdims=True)
    hessian = np.diag(precision.sum(axis=0)) - precision.T @ shares
    gradient = (precision * contrasts).sum(axis=0)
    by_class = np.linalg.lstsq(hessian, gradient, rcond=1e-10)[0]
    return by_class, hessian, float((precision * contrasts**2).sum() - gradient @ by_class)
