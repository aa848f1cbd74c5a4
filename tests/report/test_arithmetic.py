"""The report's own arithmetic must match scipy's, and cases with a known answer."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, ttest_ind

from fedgen_app.comparison.ranking import differ_significantly
from fedgen_app.report import html
from fedgen_app.report.axes import MAX_TICKS, Axis
from fedgen_app.report.calibration import calibration_verdict
from fedgen_app.report.sites import Site, significantly_lower
from fedgen_app.tasks.classification import Classification
from tests.audit.synthetic import Study
from tests.report.reading import words


@pytest.mark.parametrize(
    ("hits", "rows"), [(0, 1), (0, 6), (0, 7), (6, 6), (33, 40), (40, 40), (81, 263)]
)
def test_a_sites_interval_is_wilsons(hits, rows):
    expected = binomtest(hits, rows).proportion_ci(method="wilson")
    assert Site("a", False, rows, hits / rows).interval() == pytest.approx(expected, abs=1e-12)


def test_a_sites_interval_is_that_of_its_effective_rows():
    expected = binomtest(30, 40).proportion_ci(method="wilson")
    assert Site("a", False, 400, 0.75, effective_rows=40).interval() == pytest.approx(expected)


def test_of_a_thousand_small_sites_only_the_truly_bad_one_is_named():
    scores = np.random.default_rng(0).binomial(30, 0.7, size=1000) / 30
    sites = [Site(str(at), False, 30, score) for at, score in enumerate(scores)]
    bad = Site("bad", False, 400, 0.55)
    assert min(scores) < bad.score
    assert significantly_lower([*sites, bad]) == [bad]


def test_a_site_that_is_always_right_is_never_significantly_lower():
    assert significantly_lower([Site(str(rows), False, rows, 1.0) for rows in range(1, 400)]) == []


@pytest.mark.parametrize(("rows", "shift", "alarms"), [(130, 0, range(10)), (3000, 0.5, [60])])
def test_probabilities_are_called_wrong_only_beyond_sampling_error(rows, shift, alarms):
    task, generator = Classification(classes=["no", "yes"], positive=1), np.random.default_rng(0)

    def tone():
        log_odds = generator.normal(size=rows)
        labels = (generator.logistic(size=rows) < log_odds) * 1
        counts = task.counts(np.column_stack([0 * log_odds, log_odds + shift]), labels, None)
        summary = {f"test_{key}": value for key, value in task.metrics(counts).items()}
        return calibration_verdict(SimpleNamespace(summary=summary, scope="rows")).tone

    assert [tone() for _ in range(60)].count(html.BAD) in alarms


def test_a_lead_is_judged_by_welchs_test():
    generator = np.random.default_rng(0)
    pairs = [(generator.normal(2, 1, 3), generator.normal(0, 0.4, 5)) for _ in range(100)]
    expected = [ttest_ind(*pair, equal_var=False).pvalue < 0.05 for pair in pairs]
    assert [differ_significantly(one.tolist(), two.tolist()) for one, two in pairs] == expected
    assert 20 < sum(expected) < 80
    assert differ_significantly([0.9], [0.1, 0.1]) is None
    assert differ_significantly([0.5, 0.5], [0.5, 0.5]) is False


def test_a_features_bars_cover_its_true_score_at_19_sites_of_20(tmp_path):
    study = Study(rows=40_000, shares=[(0.5, 0.5), (0.3, 0.7)] * 100)
    entry = study.audit(tmp_path, stamp=study.category(study.by_site(0.7, 0.9)))["stamp"]
    covered = [
        abs(rate - (0.7, 0.9)[int(site) % 2]) <= 1.96 * entry["site_errors"][site]
        for site, rate in entry["by_site"].items()
    ]
    assert len(covered) == 200
    assert 0.91 <= np.mean(covered) <= 0.99


@given(st.lists(st.floats(0, 1), min_size=1), st.floats(0, 1e9), st.integers(1, 20_000))
def test_an_axis_holds_its_values_with_a_few_distinct_ticks(values, top, count):
    for axis, held in [
        (Axis.proportions(values), values),
        (Axis.from_zero([top], ""), [0, top]),
        (Axis.integers(count, ""), [1, count]),
    ]:
        slack = 1e-8 * (axis.high - axis.low)
        assert all(axis.low - slack <= each <= axis.high + slack for each in [*held, *axis.ticks])
        assert 1 <= len(set(axis.ticks.values())) == len(axis.ticks) <= MAX_TICKS


@given(st.text("<>&\"'/=a;#", min_size=1, max_size=60))
def test_no_name_becomes_markup(name):
    markup = html.tag("p", html.name(name), title=name)
    assert (markup.count("<"), markup.count(">")) == (4, 4)
    assert markup.partition(">")[0].count('"') == 2
    assert words(markup) == name
