"""The audit's curves and regressions equal the textbook's, and their cells are never small."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score

from fedgen_app.audit.binning import Binning
from fedgen_app.audit.checks import fit_slope
from fedgen_app.audit.curves import Curve, weighted_auc
from fedgen_app.audit.disclosure import rounded_histogram
from fedgen_app.audit.moments import Design, Moments, Regressions
from fedgen_app.audit.sample import Sample
from fedgen_app.audit.sketch import Sketch

K = 5


def sample_of(labels, inputs=None, subjects=None, quantities=None):
    rows = np.arange(len(labels))
    widths = np.ones(0 if inputs is None else inputs.shape[1], dtype=int)
    counts, subjects = np.bincount(labels, minlength=2), rows if subjects is None else subjects
    return Sample(
        inputs, widths, 0 * widths, labels, counts, subjects, rows, 0 * rows, K, (), quantities
    )


def test_a_row_falls_in_its_value_its_range_or_the_empty_bin():
    binning = Binning(4, one_hots=(2, 4), number=0, missing=1)
    inputs = np.array([[0, 3, -1, -1], [0, 3, -1, 2], [-9, -1, -1, -1], [9, -1, -1, -1]])
    assert binning.codes(inputs).tolist() == [0, 2, 3, binning.count - 1]


def test_a_skewed_number_keeps_its_small_values_apart():
    binning = Binning(1, number=0, centre=140, scale=370)
    codes = binning.codes((np.array([[-1], [0], [1], [5], [20]], dtype=np.float32) - 140) / 370)
    assert len(set(codes)) == 5


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 1), st.integers(0, 40)), min_size=1))
def test_no_count_stands_for_fewer_people_than_allowed(rows):
    codes, labels, subjects = map(np.array, zip(*rows, strict=True))
    sample = sample_of(labels, subjects=subjects)
    counts, unit = rounded_histogram(sample, codes, 7, np.random.default_rng(0))
    for (code, label), count in np.ndenumerate(counts):
        own = subjects[(codes == code) & (labels == label)]
        if len(set(own)) >= K:
            assert count == len(own)
        else:
            assert count % unit == 0
            assert unit >= K * np.bincount(own).max(initial=1)


def test_the_rounding_of_a_histogram_has_no_bias():
    codes, generator = np.repeat([0, 1, 2, 3], [1, 4, 9, 2]), np.random.default_rng(0)
    draws = [rounded_histogram(sample_of(0 * codes), codes, 4, generator)[0] for _ in range(3000)]
    assert np.mean(draws, axis=0)[:, 0] == pytest.approx([1, 4, 9, 2], abs=0.15)


def test_the_auc_with_ties_is_scikit_learns():
    generator = np.random.default_rng(0)
    labels = generator.random(300) < 0.3
    scores = (labels + generator.normal(size=300)).round()
    assert weighted_auc(scores, labels, ~labels) == pytest.approx(roc_auc_score(labels, scores))


def test_a_curve_is_not_bent_by_the_sites_label_rates():
    """At both sites the second value has three times the odds of the first."""
    counts = 100 * np.array([[[0, 0], [90, 10], [15, 5]], [[0, 0], [5, 10], [15, 90]]])
    log_odds = Curve(Binning(2, (0, 2)), counts, np.full(2, K)).log_odds
    assert np.diff(np.diff(log_odds)[1:, 0]) == pytest.approx(np.log(3), abs=0.02)


def test_a_slope_given_the_others_is_logistic_regressions():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(4000, 2)) @ [[1, 0.5], [0, 1]]
    labels = (generator.random(4000) < expit(inputs @ [1.8, 0.6] - 1)) * 1
    scores = np.stack([0 * inputs, inputs], axis=1)
    slope, _, precision = fit_slope(scores, labels, np.arange(4000))
    fitted = LogisticRegression(C=1e9, tol=1e-8).fit(inputs, labels)
    design, chance = np.column_stack([inputs, np.ones(4000)]), fitted.predict_proba(inputs)
    variance = np.linalg.inv(design.T * chance.prod(axis=1) @ design)[0, 0]
    assert (slope, 1 / precision) == pytest.approx((fitted.coef_[0, 0], variance), rel=0.01)


def test_sums_over_sites_give_the_pooled_r2_and_that_at_held_out_sites():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(3, 500, 2)) + generator.normal(size=(3, 1, 2))
    targets = inputs @ [1, 0.5] + generator.normal(size=(3, 500))
    sketch, design = Sketch(np.arange(2), np.ones(2, int), np.ones(2)), Design.choose({}, 2)
    samples = (
        sample_of((y > np.median(y)) * 1, x, None, y) for x, y in zip(inputs, targets, strict=True)
    )
    fits = Regressions(
        [Moments.of(e, sketch, design) for e in samples], sketch, design, np.arange(2)
    )
    pooled = inputs.reshape(-1, 2), targets.ravel()
    expected = LinearRegression().fit(*pooled).score(*pooled)
    assert 1 - fits.unexplained(np.arange(2), fits.pooled) == pytest.approx(expected, abs=1e-3)

    inputs, targets = (each - each.mean(axis=1, keepdims=True) for each in (inputs, targets))

    def error_at_first_site(columns):
        model = LinearRegression().fit(
            inputs[1:, :, :columns].reshape(1000, -1), targets[1:].ravel()
        )
        return np.square(model.predict(inputs[0, :, :columns]) - targets[0]).sum()

    gain = (error_at_first_site(2) - error_at_first_site(1)) / np.square(targets).sum()
    assert fits.held_out_gains([1], [])[0] == pytest.approx(gain, abs=1e-4)
