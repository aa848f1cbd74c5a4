"""Judge whether a feature's curve has the same slope everywhere, alone and given the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedgen_app.audit.checks import ALONE, GIVEN_OTHERS, OTHERS
from fedgen_app.audit.heterogeneity import Effects
from fedgen_app.common.arrays import Array

CONFIRMING_Z = 1.65  # one-sided, since the accuracies say where the slope should be steeper
REVERSED_Z = 4
ALPHA, STRICT_ALPHA = 0.01, 1e-4
MIN_SPREAD, WIDE_SPREAD = 0.05, 0.2  # of the slopes, as a share of their mean
# A few long episodes, such as a plant's faults, each show in other sensors. That proves nothing.
MIN_PRECISION, CLUSTERED = 500, 1.5
SHARED = 0.7  # of the slopes' differences, which the other features' must explain to excuse them


@dataclass(frozen=True)
class Invariance:
    by_site: bool  # whether the slopes confirm that sites disagree
    over_time: bool  # and that the feature drifts
    differs_widely: bool  # given the others, and even without any one site


def compare_slopes(
    slopes: Sequence[Array], by_site: Array, by_block: Sequence[Array], classes: int
) -> Invariance:
    """Test each site's `Check.slopes` of one feature, beside its accuracies there."""
    by_unit, in_blocks = np.array([e[-1] for e in slopes]), np.concatenate([e[:-1] for e in slopes])
    strata = np.repeat(np.arange(len(slopes)), [len(each) - 1 for each in slopes])
    blocks = _effects(in_blocks, strata)
    # A steady drift makes a site's rows look clustered too.
    if _is_episodic(in_blocks) or (_is_episodic(by_unit) and not _is_steady(blocks[ALONE])):
        return Invariance(False, False, False)
    z = by_unit[:, :OTHERS, 0] * np.sqrt(by_unit[:, :OTHERS, 1])
    is_reversed = bool((z > REVERSED_Z).all(axis=1).any() and (z < -REVERSED_Z).all(axis=1).any())
    sites = _effects(by_unit, np.zeros(len(slopes), dtype=np.int64))
    return Invariance(
        is_reversed or _confirms(sites, by_site, classes),
        len(strata) == sum(map(len, by_block))
        and _confirms(blocks, np.concatenate(by_block), classes),
        _differs_widely(sites),
    )


def _effects(slopes: Array, strata: Array) -> list[Effects]:
    return [Effects(each[0], each[1], strata).relative() for each in slopes.transpose(1, 2, 0)]


def _is_episodic(slopes: Array) -> bool:
    _, precision, if_independent = slopes[slopes[:, ALONE, 1] > 0, ALONE].T
    if not 0 < precision.sum() < MIN_PRECISION:
        return False
    effects = if_independent.sum() / precision.sum(), np.median(if_independent / precision)
    return bool(max(effects) >= CLUSTERED)


def _is_steady(blocks: Effects) -> bool:
    trend = blocks.trend_test(np.inf)
    return trend.p_value < ALPHA and trend.spread >= SHARED * blocks.q_test(np.inf).spread


def _confirms(effects: list[Effects], accuracies: Array, classes: int) -> bool:
    alone = effects[ALONE]
    slope, precision = alone.slope_on(accuracies)
    test, z = alone.q_test(np.inf), slope * np.sqrt(precision)
    size = z / np.sqrt(alone.weights.sum()) if precision else 0
    follows = z >= CONFIRMING_Z and size >= MIN_SPREAD
    if classes > 2:  # then slopes say less than hits do, so they need only not contradict them
        mean = np.clip(accuracies.mean(), 0.6, 0.95)
        expected = 1 / (mean * (1 - mean) * np.log(mean * (classes - 1) / (1 - mean)))
        follows = bool(precision) and not alone.fail_to_follow(accuracies, expected)
    differs = test.p_value < STRICT_ALPHA and test.spread >= WIDE_SPREAD
    return bool(follows or differs) and not _is_explained(effects)


def _is_explained(effects: list[Effects]) -> bool:
    """Tell whether the differences vanish given the others, or are the others' differences too.

    Where labels are noisier, or other causes vary more, every feature's slope is flatter.
    """
    alone, others = effects[ALONE], effects[OTHERS]
    if effects[GIVEN_OTHERS].fail_to_follow(alone.values, 1):
        return True
    slope, precision = alone.slope_on(others.values)
    excess = alone.weights @ np.square(alone.deviations(alone.values))
    is_shared = 0.5 < slope < 2 and slope**2 * precision >= SHARED * excess
    return bool(is_shared and others.q_test(np.inf).p_value < ALPHA)


def _differs_widely(effects: list[Effects]) -> bool:
    """A measurement that is broken at one site is no shortcut, so each is left out in turn."""
    given, others = effects[GIVEN_OTHERS], effects[OTHERS].q_test(np.inf)
    needed = max(WIDE_SPREAD, 2 * others.spread)
    for site in np.flatnonzero(given.weights):
        weights = np.where(np.arange(len(given.weights)) == site, 0, given.weights)
        test = Effects(given.values, weights, given.strata).relative().q_test(np.inf)
        if test.p_value >= ALPHA or test.spread < needed / 2:
            return False
    test = given.q_test(np.inf)
    return test.p_value < STRICT_ALPHA and test.spread >= needed
