import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from fedgen_app.tasks.class_counts import ClassificationCounts, softmax
from fedgen_app.tasks.score_histograms import best_threshold


def scored(seed, classes, rows=400, sharpness=1.0):
    generator = np.random.default_rng(seed)
    labels = np.concatenate([np.arange(classes), generator.geometric(0.6, rows) % classes])
    logits = generator.normal(size=(len(labels), classes)) + np.eye(classes)[labels]
    return sharpness * logits, labels


@given(st.integers(0, 99), st.integers(2, 6), st.sampled_from([0.1, 1, 4]))
def test_summed_counts_agree_with_scikit_learn_on_pooled_rows(seed, classes, sharpness):
    logits, labels = scored(seed, classes, sharpness=sharpness)
    preds, parts = logits.argmax(axis=1), (slice(0, 7), slice(7, None))
    counts = ClassificationCounts.total(
        [ClassificationCounts.of(logits[part], labels[part], preds[part]) for part in parts]
    )
    probabilities = softmax(logits)[:, 1] if classes == 2 else softmax(logits)
    assert counts.accuracy == pytest.approx(metrics.accuracy_score(labels, preds))
    assert counts.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, preds))
    names = list("abcdef"[:classes])
    reported = counts.by_class(names)
    matrix = [[reported[actual]["predicted_as"].get(each, 0) for each in names] for actual in names]
    assert matrix == metrics.confusion_matrix(labels, preds).tolist()
    assert counts.macro_f1 == pytest.approx(metrics.f1_score(labels, preds, average="macro"))
    auc = metrics.roc_auc_score(labels, probabilities, multi_class="ovr")
    assert counts.auc == pytest.approx(auc, abs=0.005)
    assert counts.brier == pytest.approx(metrics.brier_score_loss(labels, probabilities))


def test_an_unknown_class_counts_against_the_model():
    logits, labels = np.array([[1.0, 0]] * 3), np.array([0, 0, -1])
    counts = ClassificationCounts.of(logits, labels, logits.argmax(axis=1))
    found = counts.accuracy, counts.balanced_accuracy, counts.macro_f1
    assert found == pytest.approx((2 / 3, 0.5, 0.4))


def test_one_class_has_no_balanced_accuracy_no_auc_and_no_threshold():
    counts = ClassificationCounts.of(np.array([[1.0, 0]]), np.array([0]), np.array([0]))
    threshold = best_threshold(*counts.histogram[1], "f1", None)
    assert (counts.balanced_accuracy, counts.auc, threshold, *counts.auc_interval()) == (None,) * 5


@pytest.mark.parametrize(
    ("name", "metric"),
    [("f1", metrics.f1_score), ("balanced-accuracy", metrics.balanced_accuracy_score)],
)
def test_the_threshold_is_as_good_as_a_search_over_rows(name, metric):
    logits, labels = scored(0, 2, rows=150)
    logits[:, 1] -= 3
    threshold = best_threshold(
        *ClassificationCounts.of(logits, labels, labels).histogram[1], name, None
    )
    best = max(metric(labels, softmax(logits)[:, 1] >= each) for each in softmax(logits)[:, 1])
    assert metric(labels, softmax(logits)[:, 1] >= threshold) == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize("name", ["sensitivity", "precision"])
def test_a_target_is_reached_at_the_least_cost(name):
    logits, labels = scored(0, 2, rows=300)
    histogram, scores = (
        ClassificationCounts.of(logits, labels, labels).histogram[1],
        softmax(logits)[:, 1],
    )
    precision, recall, _ = metrics.precision_recall_curve(labels, scores)
    predicted = scores >= best_threshold(*histogram, name, 0.7)
    found = metrics.recall_score(labels, predicted), metrics.precision_score(labels, predicted)
    if name == "sensitivity":
        assert 0.7 <= found[0] < 0.72
    else:
        assert found[1] >= 0.7
        assert found[0] == pytest.approx(recall[precision >= 0.7].max(), abs=0.015)


def test_a_precision_that_no_threshold_reaches_gives_none():
    logits, labels = np.array([[0.0, 2], [0, 1], [0, -1]]), np.array([0, 1, 0])
    histogram = ClassificationCounts.of(logits, labels, labels).histogram[1]
    assert best_threshold(*histogram, "precision", 0.6) is None
