"""Estimate how a feature relates to the class at a site, from rows without labels.

This follows Eastwood et al. 2023, "Spuriosity didn't kill the classifier". A model without the
feature gives each row's class probabilities. If the feature is independent of the others within a
class, then P(bin | row) is the sum over classes of P(class | row) * P(bin | class), and the last
factor can be fitted by maximum likelihood.

Unlike there, the model's logits may be scaled and shifted, under a prior. The shape of that
likelihood shows label shift and miscalibration.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import chdtrc, log_softmax, softmax

from fedgen_app.audit.binning import Binning, mid_ranks
from fedgen_app.audit.sample import ratio, sum_by
from fedgen_app.common.arrays import Array
from fedgen_app.inference.relations import Estimate, Relation

PSEUDO_COUNT, EM_STEPS = 2, 50
SHIFT_PRIOR, LOG_SCALE_PRIOR = 0.5, 0.2  # standard deviations
MIN_GROUP_ROWS, ROWS_PER_RANGE, MIN_RANGES, MAX_RANGES = 10, 125, 4, 12
ALPHA, STRICT_ALPHA = 0.01, 0.001
CLEAR = 3  # a difference of log likelihoods
AS_TRAINED, NEAR = 0.1, 0.3  # how far the strength may lie from that in training
SAME_SHAPE = 0.8  # the correlation of two tables


@dataclass(frozen=True)
class _Fit:
    likelihood: float  # its logarithm, with the prior on the scale and shift
    table: Array  # [groups, classes]: P(group | class)
    scale: float
    shift: Array


def estimate_for_classes(
    logits: Array, shares: Array, codes: Array, binning: Binning, trained: Array
) -> Estimate:
    """Judge one feature. Training had the class `shares`, and `trained` as P(bin | class).

    The mix of the rows suggests a label shift, but other patients would change it too. So that
    shift is believed only if the feature's trained relation then fits better.
    """
    shift = _label_shift(logits, shares)
    plain, shifted = (_estimate(logits + each, codes, binning, trained) for each in (0, shift))
    if shifted[1] <= plain[1]:
        return plain[0]
    found = shifted[0]
    return replace(found, shift=found.shift + found.scale * shift)


def _label_shift(logits: Array, shares: Array) -> Array:
    """Return the shift of the logits that EM gives (Saerens, Latinne and Decaestecker 2002)."""
    shift = np.zeros_like(shares)
    for _ in range(EM_STEPS):
        shift = np.log((softmax(logits + shift, axis=1).mean(axis=0) + 1e-3) / (shares + 1e-3))
    return shift


def _estimate(
    logits: Array, codes: Array, binning: Binning, trained: Array
) -> tuple[Estimate, float]:
    """Return an estimate, and the likelihood of the trained table if that is what it uses."""
    group_of = _groups(codes, binning)
    groups, expected = group_of[codes], sum_by(group_of, trained) + 1e-3
    rows, expected = np.bincount(groups, minlength=len(expected)), expected / expected.sum(axis=0)
    if np.count_nonzero(rows) < 2:
        return Estimate(Relation.CONSTANT), -np.inf
    noise = float(np.log(rows[groups] / len(groups)).sum())
    held, free = _fit(logits, groups, expected, True), _fit(logits, groups, expected, False)
    dof = (np.count_nonzero(rows) - 1) * (logits.shape[1] - 1)
    strength = _strength(free.table, expected)
    gain_over_held = 2 * (free.likelihood - held.likelihood)
    fits_as_trained = chdtrc(dof + len(rows) - 1, max(gain_over_held, 0)) > ALPHA
    # The bins' shares that `noise` fits gain it half a unit each by chance.
    if fits_as_trained and held.likelihood > noise - len(rows) / 2 + CLEAR:
        found = Estimate(Relation.HOLDS, 1, True, _weakened(trained, 1), held.scale, held.shift)
        return found, held.likelihood
    if chdtrc(dof, max(2 * (free.likelihood - noise), 0)) >= STRICT_ALPHA:
        return Estimate(Relation.TOO_FEW_ROWS if fits_as_trained else Relation.NOISE), -np.inf

    # The trained table is better known than the fitted one, which also takes up the model's own
    # confusions. So it is used if it fits under some order of the classes.
    order = linear_sum_assignment(free.table.T @ _votes(expected), maximize=True)[1]
    is_reordered = (order != np.arange(len(order))).mean() >= 0.5
    relation = Relation.REVERSED if strength < 0 or is_reordered else Relation.HOLDS
    size = _strength(free.table, expected[:, order]) if is_reordered else strength
    shapes = [(e - e.mean(axis=1, keepdims=True)).ravel() for e in (free.table, expected[:, order])]
    if abs(size - 1) <= NEAR and np.corrcoef(*shapes)[0, 1] >= SAME_SHAPE:
        fit, table = (
            _fit(logits, groups, expected[:, order], True),
            _weakened(trained[:, order], size),
        )
        is_as_trained = relation == Relation.HOLDS and abs(size - 1) <= AS_TRAINED
        return Estimate(relation, size, is_as_trained, table, fit.scale, fit.shift), fit.likelihood
    table = _interpolate(_logits(free.table) * (rows > 0)[:, None], group_of, codes, binning)
    return Estimate(relation, abs(size), False, table, free.scale, free.shift), -np.inf


def _groups(codes: Array, binning: Binning) -> Array:
    """Merge rare values into one group, and the ranges into a few with equally many rows."""
    rows, first = np.bincount(codes, minlength=binning.count), binning.first_range
    values = np.where(rows[:first] >= MIN_GROUP_ROWS, np.arange(first), -1)
    count = np.clip(rows[first:].sum() // ROWS_PER_RANGE, MIN_RANGES, MAX_RANGES)
    ranges = first + np.minimum(mid_ranks(rows[first:]) * count, count - 1).astype(np.int64)
    return np.unique(np.concatenate([values, ranges]), return_inverse=True)[1]


def _fit(logits: Array, groups: Array, start: Array, is_fixed: bool) -> _Fit:
    """Maximise the likelihood over the scale, the shift and, unless it `is_fixed`, the table."""
    classes, shares = logits.shape[1], np.bincount(groups, minlength=len(start)) / len(groups)
    logits = logits - logits.mean(axis=1, keepdims=True)
    pseudo = 0 if is_fixed else PSEUDO_COUNT * (shares[:, None] + 1 / len(start))

    def evaluate(values: Array) -> tuple[_Fit, float, Array]:
        log_scale, shift = values[0] * LOG_SCALE_PRIOR, values[1 : classes + 1] * SHIFT_PRIOR
        logs = np.log(start) if is_fixed else values[classes + 1 :].reshape(start.shape)
        logs, scale = log_softmax(logs, axis=0), np.exp(log_scale)
        prior, table = softmax(scale * logits + shift, axis=1), np.exp(logs)
        joint = prior * table[groups]
        total = joint.sum(axis=1, keepdims=True) + 1e-300
        change, counts = joint / total - prior, sum_by(groups, joint / total, len(start)) + pseudo
        own = values[: classes + 1]
        likelihood = float(np.log(total).sum() - own @ own / 2)
        slopes = [LOG_SCALE_PRIOR * scale * np.sum(change * logits), *SHIFT_PRIOR * change.sum(0)]
        by_table = () if is_fixed else (counts - table * counts.sum(axis=0)).ravel()
        objective = likelihood + float(np.sum(pseudo * logs))
        return _Fit(likelihood, table, scale, shift), -objective, -np.append(slopes - own, by_table)

    flat = np.log(np.repeat(shares + 1e-3, classes))
    initial = np.append(np.zeros(classes + 1), () if is_fixed else flat)
    best = minimize(lambda values: evaluate(values)[1:], initial, jac=True, method="L-BFGS-B")
    return evaluate(best.x)[0]


def _votes(trained: Array) -> Array:
    return ratio(trained, trained.sum(axis=1, keepdims=True))


def _strength(table: Array, trained: Array) -> float:
    """Return how far a row's bin points to its own class by the `trained` table, as a share."""
    own, full = (
        np.sum((e - e.mean(axis=1, keepdims=True)) * _votes(trained)) for e in (table, trained)
    )
    return float(own / full)


def _weakened(trained: Array, strength: float) -> Array:
    """Go halfway to the measured strength, since a worse model makes a feature look weaker too."""
    share = min((1 + strength) / 2, 0.999)
    return _logits(share * trained + (1 - share) * trained.mean(axis=1, keepdims=True) + 1e-5)


def _logits(table: Array) -> Array:
    logs = np.log(table)
    return logs - logs.mean(axis=1, keepdims=True)


def _interpolate(table: Array, group_of: Array, codes: Array, binning: Binning) -> Array:
    """Return a row for each bin, on straight lines between the middles of the groups of ranges."""
    by_bin, first = table[group_of], binning.first_range
    if len(ranges := codes[codes >= first]):
        present = np.unique(group_of[ranges])
        places = np.append(binning.edges, binning.edges[-1])
        middles = [np.median(places[ranges[group_of[ranges] == each] - first]) for each in present]
        by_bin[first:] = np.array([np.interp(places, middles, e) for e in table[present].T]).T
    return by_bin
