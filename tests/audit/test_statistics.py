"""The audit's statistics give the known answer on simple cases."""

import math

import numpy as np
import pytest
from scipy.special import logit, ndtri
from scipy.stats import chi2_contingency

from fedgen_app.audit.dependence import Dependence, dependence_sums, pairs_in
from fedgen_app.audit.heterogeneity import Effects
from fedgen_app.audit.hit_effects import hit_effects
from fedgen_app.audit.slopes import binary_association, numeric_association


def effects(values, weights, strata):
    return Effects(np.array(values, dtype=float), np.array(weights, dtype=float), np.array(strata))


def test_cochrans_q_and_the_spread_by_hand():
    # Q = 4 + 0 + 4 on 2 degrees of freedom, and the variance is (8 - 2) / (12 - 48 / 12).
    test = effects([1, 2, 3, 99], [4, 4, 4, 0], [0] * 4).q_test(math.inf)
    assert (test.p_value, test.spread) == pytest.approx((math.exp(-4), math.sqrt(0.75)))


def test_only_units_of_one_stratum_are_compared():
    assert effects([1, 1, 9, 9], [5] * 4, [0, 0, 1, 1]).q_test(math.inf).p_value == 1


def test_a_trend_is_pooled_over_the_strata():
    test = effects([0, 1, 7, 8], [2] * 4, [0, 0, 1, 1]).trend_test(math.inf)
    assert (test.p_value, test.spread) == pytest.approx((math.erfc(1), 2 / math.sqrt(12)))


def compare(hits, rows):
    hits, rows = np.array(hits, dtype=float), np.array(rows, dtype=float)
    rates = hits.sum(axis=0) / rows.sum(axis=0)
    cells = np.stack([hits - rows * rates, rows * rates * (1 - rates), 0 * rows], axis=2)
    return hit_effects(cells, np.zeros(len(rows))).q_test(math.inf)


def test_with_even_classes_the_hit_test_is_pearsons():
    expected = chi2_contingency([[160, 40], [180, 20]], correction=False).pvalue
    assert compare([[80, 80], [90, 90]], [[100, 100]] * 2).p_value == pytest.approx(expected)


def test_label_skew_alone_is_no_difference():
    # One class is hit 90% of the time and the other 60%, so the raw rates are 87% and 63%.
    assert compare([[810, 60], [90, 540]], [[900, 100], [100, 900]]).p_value == pytest.approx(1)


@pytest.mark.parametrize("shared", [0, 0.5])
def test_the_shared_variance_is_unbiased_even_with_few_clusters_a_cell(shared):
    generator = np.random.default_rng(0)
    clusters = np.repeat(np.arange(6), [3, 9, 4, 7, 5, 8])
    values = generator.normal(size=(36, 20_000))
    values += math.sqrt(shared) * generator.normal(size=(6, 20_000))[clusters]
    squares, design = dependence_sums(values, clusters // 3 * 2 + np.arange(36) % 2, clusters)
    found = Dependence.estimate(squares.sum(axis=1), design * 20_000)
    assert found.shared == pytest.approx(shared, abs=0.015)


def test_pairs_are_ordered():
    assert pairs_in(np.array([0, 0, 0, 2, 2, 5])) == 6 + 2


@pytest.mark.parametrize("skew", [1, 9])
def test_a_flags_slope_is_its_log_odds_ratio_whatever_the_skew(skew):
    counts = [800 * skew, 200 * skew, 100, 900]
    flag, truth = np.repeat([0.0, 1, 0, 1], counts), np.repeat([False, False, True, True], counts)
    found = binary_association(flag + 7, truth, np.arange(len(flag)))
    assert found.slope == pytest.approx(logit(0.9) - logit(0.2), abs=0.01)
    assert 1 / found.slope_weight == pytest.approx(sum(1 / each for each in counts), rel=0.15)


def test_d_prime_follows_from_the_order_of_the_scores_alone():
    truth = np.arange(100) < 50
    scores = np.where(truth, np.arange(100) >= 10, 0)  # the area under the curve is 0.9
    found = binary_association(np.exp(9 * scores), truth, np.arange(100))
    assert found.d_prime == pytest.approx(math.sqrt(2) * ndtri(0.9))
    assert found.slope_weight == 0  # no flag is wrong, so the odds are infinite


def test_a_numbers_slope_ignores_an_offset_and_needs_a_second_class():
    expected = np.repeat([0.0, 1, 5], [90, 20, 10])
    values = 3 + 2 * expected + np.resize([-0.5, 0.5], 120)
    found = numeric_association(values, expected, np.arange(120))
    assert (found.slope, found.d_prime) == pytest.approx((2, 4))
    assert numeric_association(values[:100], expected[:100], np.arange(100)).slope_weight == 0
