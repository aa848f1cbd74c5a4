"""Test whether a feature's balanced accuracy differs between sites, or over time within them.

The hit rate uses every row, even at a site with one class. Slope and d' need two classes, but also
detect a change in only one of them. A difference in one measure is benign if the others clearly
fail to follow it, as they do for a true cause with a wider range or a feature in another unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from fedgen_app.audit.dependence import Dependence
from fedgen_app.audit.disclosure import rounding_variance
from fedgen_app.audit.heterogeneity import Effects, TestResult
from fedgen_app.audit.hit_effects import hit_effects
from fedgen_app.audit.sample import mixed_rows, ratio, sum_by
from fedgen_app.audit.trials import Trial
from fedgen_app.common.arrays import Array

MIN_HIT_SPREAD = 0.015  # a standard deviation of hit rates
MIN_SLOPE_SPREAD = 0.15  # and of d' or slopes, as a share of their mean
MIN_VARIANCE = 0.01  # of a hit, so that a class with hardly a miss is not taken as certain
FULL_CLASS_ROWS = 30
SHORTCUT_RATIO = 0.7  # a shortcut changes its d' and its slope by about so much of each other
BENIGN_ALPHA = 0.01
# If hits vary less than this within cells, whole recordings hit or miss, and rows are no evidence.
CLUSTERED_BELOW = 0.25
# The tests' shares of the significance level: between sites, between blocks, and for a trend.
HIT_SHARES, SLOPE_SHARES = np.array([0.5, 0.1, 0.15]), np.array([0.15, 0.05, 0.05])

# Effects for the sites, and for their blocks of time.
Levels = tuple[Effects, Effects]


@dataclass(frozen=True)
class Disagreement:
    accuracy: float  # single-feature balanced accuracy
    within_site_accuracy: float  # the same within sites, so without what it says of the site
    by_site: Array  # as if every site had the same classes
    site_errors: Array  # the standard errors of those
    by_block: list[Array]
    site_spread: float
    time_spread: float
    site_p_value: float  # adjusted for the several tests; 1 if the spread is small or benign
    time_p_value: float
    detectable: float  # a spread that these rows would seldom miss
    d_prime: float  # within sites, or 0 if it was not measured
    is_benign: bool  # whether a significant difference has a harmless explanation


class SiteComparison:
    """A comparison holds the trial's counts, with all sites' blocks of time end to end."""

    def __init__(self, trials: Sequence[Trial], sloped: list[int], min_count: int) -> None:
        self._sloped, self._min_count = sloped, min_count
        self._sites = np.repeat(np.arange(len(trials)), [len(each.rows) for each in trials])
        self._rows = np.concatenate([each.rows for each in trials])
        self._hits = np.concatenate([each.hits for each in trials], dtype=np.float64)
        self._block_pairs = np.concatenate([each.pairs[:-1] for each in trials])
        self._site_pairs = np.array([each.pairs[-1] for each in trials])
        self._block_slopes = np.concatenate([each.slopes[:-1] for each in trials])
        self._site_slopes = np.array([each.slopes[-1] for each in trials])
        self._squares = np.sum([each.squares for each in trials], axis=0)
        self._design = np.sum([each.design for each in trials], axis=0)

    def of(self, index: int, unevenly_missing: bool) -> Disagreement:
        """Test one feature. If it is `unevenly_missing`, its hit rate is no evidence against it."""
        rows, sites, hits = self._rows, self._sites, self._hits[..., index]
        rates = ratio(hits.sum(axis=0), rows.sum(axis=0)).clip(0, 1)
        accuracy, excess = float(rates[rows.any(axis=0)].mean()), hits - rows * rates
        information = rows * np.maximum(rates * (1 - rates), MIN_VARIANCE)
        scale = float(information.sum() / rows.sum())  # from log odds to a hit rate
        dependence = Dependence.estimate(self._squares[:, index], self._design)
        effects = self._effects(excess, information, rates, dependence.shared)
        tests = _tests(effects, dependence.dof)
        p_values = _p_values(tests, MIN_HIT_SPREAD / scale) / HIT_SHARES
        smallest_p, d_prime = p_values.min(), 0.0
        if unevenly_missing:
            p_values[:] = np.inf
        binomial = (rows * rates * (1 - rates)).sum()
        is_clustered = self._squares[0, index] < CLUSTERED_BELOW * binomial
        if index in self._sloped and not is_clustered:
            d_primes, slopes, d_prime = self._associations(self._sloped.index(index))
            # d' suffers from missing values, and with more classes from label skew.
            by_d_prime = rows.shape[1] == 2 and not unevenly_missing
            tested, check = (d_primes, slopes) if by_d_prime else (slopes, d_primes)
            slope_tests = _tests(tested, dependence.dof)
            slope_p = _p_values(slope_tests, MIN_SLOPE_SPREAD) / SLOPE_SHARES
            smallest_p = min(smallest_p, slope_p.min())
            slope_p[_fail_to_follow(check, tested, SHORTCUT_RATIO)] = np.inf
            # For a shortcut, a slope grows as the log odds of a hit do.
            expected = 1 / logit(np.clip(accuracy, 0.6, 0.99))
            if rows.shape[1] == 2:
                p_values[_fail_to_follow(slopes, effects, expected)] = np.inf
            p_values = np.minimum(p_values, slope_p)
        is_benign = bool(smallest_p < BENIGN_ALPHA <= p_values.min())
        if len(sites) == len(self._site_pairs):  # no tests of time were made
            p_values[0] *= HIT_SHARES[0] + SLOPE_SHARES[0]

        site_rows, site_hits = sum_by(sites, rows), sum_by(sites, hits)
        by_block = _unit_accuracies(accuracy, excess, rows)
        return Disagreement(
            accuracy,
            _within_site_accuracy(site_hits, site_rows, accuracy),
            _unit_accuracies(accuracy, sum_by(sites, excess), site_rows),
            _unit_errors(site_hits, site_rows, dependence.shared * self._site_pairs),
            np.split(by_block, np.flatnonzero(np.diff(sites)) + 1),
            tests[0].spread * scale,
            max(tests[1].spread, tests[2].spread) * scale,
            float(min(p_values[0], 1)),
            float(min(*p_values[1:], 1)),
            scale * min(each.detectable for each in effects),
            d_prime,
            is_benign,
        )

    def _effects(self, excess: Array, information: Array, rates: Array, shared: float) -> Levels:
        rarer, sites = self._rows * np.minimum(rates, 1 - rates), self._sites
        cells = np.stack([excess, information, rounding_variance(rarer, self._min_count)], axis=2)
        rounding = rounding_variance(rarer.sum(axis=1), self._min_count)
        blocks = hit_effects(cells, rounding + shared * self._block_pairs)
        extra = sum_by(sites, rounding) + shared * self._site_pairs
        return hit_effects(sum_by(sites, cells), extra), replace(blocks, strata=sites, borrowed=0)

    def _associations(self, sloped: int) -> tuple[Levels, Levels, float]:
        """Return d' and the slopes as shares of their means, and the mean d'."""
        sites, blocks = self._site_slopes[:, sloped].T, self._block_slopes[:, sloped].T
        one_stratum = np.zeros(sites.shape[1], dtype=np.int64)

        def levels(row: int) -> Levels:  # a measure's weights are in the next row
            by_site = Effects(sites[row], sites[row + 1], one_stratum)
            return by_site.relative(), Effects(blocks[row], blocks[row + 1], self._sites).relative()

        return levels(0), levels(2), float(ratio(sites[0] @ sites[1], sites[1].sum()))


def _unit_accuracies(pooled: float, excess: Array, rows: Array) -> Array:
    """Return each unit's balanced accuracy for display, with less weight on a small class."""
    weights = np.minimum(rows, FULL_CLASS_ROWS)
    return (pooled + (weights * ratio(excess, rows)).sum(axis=1) / weights.sum(axis=1)).clip(0, 1)


def _unit_errors(hits: Array, rows: Array, dependent: Array) -> Array:
    """Return the errors of `_unit_accuracies`. `dependent` is the variance that clustering adds."""
    weights = np.minimum(rows, FULL_CLASS_ROWS)
    rates = (hits.clip(0, rows) + 1) / (rows + 2)  # or a class without a miss would seem certain
    variances = rates * (1 - rates)
    inflation = 1 + dependent / (rows * variances).sum(axis=1)
    independent = (np.square(weights) * ratio(variances, rows)).sum(axis=1)
    return np.sqrt(inflation * independent) / weights.sum(axis=1)


def _within_site_accuracy(hits: Array, rows: Array, pooled: float) -> float:
    """Average the sites' balanced accuracies, weighted by rows times Gini impurity."""
    weights = mixed_rows(rows)
    rates = ratio(hits, rows).sum(axis=1) / np.count_nonzero(rows, axis=1)
    return float(weights @ rates / weights.sum()) if weights.sum() > 0 else pooled


def _tests(levels: Levels, dof: float) -> list[TestResult]:
    return [levels[0].q_test(dof), levels[1].q_test(dof), levels[1].trend_test(dof)]


def _fail_to_follow(followers: Levels, leaders: Levels, expected: float) -> Array:
    """Flag each of the three tests in which the followers do not track the leaders."""
    pairs = zip(followers, leaders, strict=True)
    return np.repeat([each.fail_to_follow(other.values, expected) for each, other in pairs], [1, 2])


def _p_values(tests: list[TestResult], min_spread: float) -> Array:
    return np.array([test.p_value if test.spread >= min_spread else np.inf for test in tests])
