import numpy as np
import pytest
from scipy import special, stats

from fedgen_app.tasks.class_counts import ClassificationCounts
from fedgen_app.tasks.intervals import prediction_interval
from tests.tasks.test_class_counts import scored


def counted(logits, labels, clusters=None):
    return ClassificationCounts.of(logits, labels, labels, clusters)


def bootstrapped(logits, labels):
    def auc(rows):
        return counted(logits[rows], labels[rows]).auc

    rows = (np.arange(len(labels)),)
    return stats.bootstrap(
        rows, auc, n_resamples=600, method="percentile", rng=0
    ).confidence_interval


@pytest.mark.parametrize("classes", [2, 3])
def test_the_interval_over_rows_agrees_with_the_bootstrap(classes):
    logits, labels = scored(0, classes)
    interval, over = counted(logits, labels).auc_interval()
    assert over == "rows"
    assert interval == pytest.approx(bootstrapped(logits, labels), abs=0.008)


def test_copies_of_a_persons_row_do_not_narrow_the_interval():
    logits, labels = scored(0, 2, rows=200)
    people = np.arange(len(labels)).repeat(6)
    once, _ = counted(logits, labels).auc_interval()
    grouped, over = counted(logits[people], labels[people], people).auc_interval()
    ungrouped, _ = counted(logits[people], labels[people]).auc_interval()
    assert (grouped, over) == (pytest.approx(once, abs=0.001), "groups")
    assert np.ptp(ungrouped) < 0.45 * np.ptp(once)


def test_one_cluster_gives_a_wide_interval_and_not_a_point():
    logits, labels = scored(0, 2, rows=200)
    (low, high), _ = counted(logits, labels, np.zeros(len(labels))).auc_interval()
    assert high - low > np.ptp(counted(logits, labels).auc_interval()[0])


def test_copies_of_a_persons_row_count_as_one_effective_row():
    logits, labels = scored(0, 2, rows=200)
    people = np.arange(len(labels)).repeat(6)
    copied = logits[people], labels[people], logits[people].argmax(axis=1)
    assert ClassificationCounts.of(*copied, people).effective_rows == pytest.approx(len(labels))
    assert ClassificationCounts.of(*copied).effective_rows == pytest.approx(len(people))
    assert counted(*copied[:2], people).effective_rows == len(labels)


def test_the_interval_over_sites_covers_the_auc_of_all_sites():
    generator = np.random.default_rng(0)

    def site(rows):
        labels = generator.integers(2, size=rows)
        scores = generator.normal(1, 0.5) * (labels - 0.5) + generator.normal(size=rows)
        return counted(np.column_stack([0 * scores, scores]), labels)

    truth, covered = ClassificationCounts.total([site(100) for _ in range(2000)]).auc, []
    for _ in range(200):
        sites = [site(300) for _ in range(5)]
        total = ClassificationCounts.total(sites)
        intervals = total.auc_interval(sites)[0], total.auc_interval()[0]
        covered.append([low <= truth <= high for low, high in intervals])
    over_sites, over_rows = np.mean(covered, axis=0)
    assert 0.91 <= over_sites <= 0.99
    assert over_rows < 0.6


def test_a_perfect_ranking_of_few_rows_is_not_certain():
    labels = np.array([0, 0, 0, 0, 1, 1])
    assert counted(np.eye(2)[labels], labels).auc_interval()[0] == pytest.approx([0.025**0.5, 1])


@pytest.mark.parametrize("sites", [3, 12])
def test_the_range_holds_nine_in_ten_new_sites(sites):
    scores = special.expit(np.random.default_rng(0).normal(1.5, 0.4, (2000, sites + 1)))
    ranges = [(prediction_interval(list(each[1:])), each[0]) for each in scores]
    assert np.mean([low <= new <= high for (low, high), new in ranges]) == pytest.approx(
        0.9, abs=0.02
    )
