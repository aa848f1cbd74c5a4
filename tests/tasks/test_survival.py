import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv import metrics as reference
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from fedgen_app.tasks.base import RowInfo
from fedgen_app.tasks.life_tables import concordance
from fedgen_app.tasks.microaggregation import without_small_counts
from fedgen_app.tasks.survival_counts import EVENT, ROWS
from tests.labels import agreed, lifetimes


def scored(rows, seed=0, shift=0):
    """Return a task, with outputs that follow the true hazards loosely, and the labels."""
    generator = np.random.default_rng(seed)
    truth = generator.normal(size=rows) + shift
    labels = lifetimes(truth, seed).astype(np.float32).astype(float)
    outputs = 0.1 * generator.normal(size=(rows, 4))
    outputs[:, 0] = truth + generator.normal(size=rows)
    return agreed("survival", lifetimes(np.zeros(400))), outputs, labels


def exact_c_index(task, outputs, labels):
    risks = task.predict(outputs, None)["risk"]
    return reference.concordance_index_censored(labels[:, 1] > 0, labels[:, 0], risks)[0]


def sent(task, outputs, labels, min_cell=5):
    return task.counts(outputs, task.encode_targets(labels), None, RowInfo(min_cell=min_cell))


@given(st.lists(st.tuples(st.integers(1, 6), st.booleans(), st.integers(0, 9)), max_size=40))
def test_concordance_treats_ties_as_scikit_survival_does(rows):
    times, events, risks = np.array([(0, True, 3), (7, False, 3), *rows], dtype=float).T
    concordant, comparable = concordance(times, events, risks, np.ones(len(times))).sum(axis=1) / 2
    expected, *pairs, _ = reference.concordance_index_censored(events > 0, times, risks)
    assert (concordant / comparable, comparable) == pytest.approx((expected, sum(pairs)))


def test_one_sites_scores_are_scikit_survivals_whatever_the_smallest_cell():
    task, outputs, labels = scored(500)
    found, outcomes = task.metrics(sent(task, outputs, labels)), Surv.from_arrays(*labels.T[::-1])
    at_times = task.model_copy(update={"survival_times": task.times}).predict(outputs, None)
    survival = np.column_stack(list(at_times.values())[2:])
    expected = reference.integrated_brier_score(outcomes, outcomes, survival, task.times)
    assert found["integrated_brier"] == pytest.approx(expected, rel=1e-5)
    assert found["c_index"] == pytest.approx(exact_c_index(task, outputs, labels))
    assert found["events"] == labels[:, 1].sum()


@pytest.mark.parametrize(("sites", "rows"), [(2, 100), (3, 400), (30, 60)])
def test_the_c_index_over_sites_that_differ_is_near_the_pooled_one(sites, rows):
    errors = []
    for trial in range(5):
        parts = [scored(rows, 100 * trial + at, shift=at % 3 - 1) for at in range(sites)]
        task, (_, outputs, labels) = parts[0][0], zip(*parts, strict=True)
        found = task.headline(task.total(sent(*each) for each in parts))
        errors.append(found - exact_c_index(task, np.vstack(outputs), np.vstack(labels)))
    assert np.abs(errors).mean() < 0.01


@pytest.mark.parametrize(("rows", "min_cell", "tolerance"), [(150, 1, 1e-4), (1500, 5, 0.04)])
def test_the_risk_groups_curves_are_kaplan_meiers(rows, min_cell, tolerance):
    task, outputs, labels = scored(rows)
    groups = task.metrics(sent(task, outputs, labels, min_cell))["risk_groups"]
    thirds = np.split(labels[task.predict(outputs, None)["risk"].argsort()], 3)
    for group, own in zip(groups.values(), thirds, strict=True):
        times, shares = kaplan_meier_estimator(own[:, 1] > 0, own[:, 0])
        expected = np.append(1, shares)[times.searchsorted(group["times"], "right")]
        np.testing.assert_allclose(group["observed"], expected, atol=tolerance)
        assert group["rows"] == rows / 3


@pytest.mark.parametrize("rows", [3, 7, 12, 40, 300])
def test_no_cell_is_smaller_than_allowed_or_shows_a_rows_time(rows):
    task, outputs, labels = scored(rows, shift=-2)
    cells = sent(task, outputs, labels)["cells"]
    assert cells[:, ROWS].sum() == (rows if rows >= 5 else 0)
    assert cells[:, ROWS].min(initial=5) >= 5
    assert {*cells[:, EVENT]} <= {0, 1}
    assert not np.isin(cells, labels[:, 0]).any()


@pytest.mark.parametrize("rows", [7, 40])
def test_a_small_count_is_rounded_without_bias_and_alike_each_time(rows):
    flags = np.arange(rows) < 2
    counts = [without_small_counts(flags, 5, np.array([seed])).sum() for seed in range(2000)]
    assert {*counts} == {0, 5 if rows > 10 else rows}
    assert np.mean(counts) == pytest.approx(2, abs=0.2)
    assert counts[:20] == [without_small_counts(flags, 5, np.array([s])).sum() for s in range(20)]


def test_the_interval_of_the_c_index_holds_the_truth():
    truth, task = exact_c_index(*scored(6000)), scored(10)[0]
    trials = (task.metrics(sent(*scored(150, seed))) for seed in range(1, 150))
    inside = [low < truth < high for low, high in (each["c_index_interval"] for each in trials)]
    assert np.mean(inside) == pytest.approx(0.95, abs=0.04)


def test_with_outputs_of_zero_it_predicts_the_training_rows_together():
    labels = lifetimes(np.zeros(4000))
    task = agreed("survival", *np.split(labels, 4), **{"survival-times": [0.3, 1, 2]})
    mean, risk, *shares = (each.item() for each in task.predict(np.zeros((1, 4)), None).values())
    grid = np.linspace(0, task.times[-1], 1000)
    assert shares == pytest.approx(np.exp(-(np.array([0.3, 1, 2]) ** (1 / 0.7))), abs=0.02)
    assert mean == pytest.approx(np.trapezoid(np.exp(-(grid ** (1 / 0.7))), grid), abs=0.02)
    assert risk == pytest.approx(1)


def test_one_persons_many_rows_fill_no_cell():
    task, outputs, labels = scored(272)
    outputs[250:], labels[250:] = 3, [2.345, 1]
    info = RowInfo(people=np.arange(272).clip(max=250), min_cell=5)
    cells = task.counts(outputs, task.encode_targets(labels), None, info)["cells"]
    assert cells[:, ROWS].sum() == 272
    assert not np.isclose(cells, 2.345).any()
