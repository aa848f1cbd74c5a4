import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from fedgen_app.tasks.class_counts import softmax
from fedgen_app.tasks.classification import Classification

BINARY = Classification(classes=["no", "yes"], class_rows=[90, 10], positive=1)


def drawn(rows, classes=2):
    """Return true logits, and labels drawn from them."""
    generator = np.random.default_rng(0)
    logits = generator.normal(size=(rows, classes)) - np.arange(classes)
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)


def test_the_slope_and_the_curve_agree_with_scikit_learn():
    logits, labels = drawn(3000)
    metrics = BINARY.metrics(BINARY.counts(2.5 * logits, labels, None))
    fit = LogisticRegression(C=np.inf).fit(2.5 * np.diff(logits), labels)
    assert metrics["calibration_slope"] == pytest.approx(fit.coef_.item(), abs=0.001)
    risks = softmax(2.5 * logits)[:, 1]
    assert metrics["mean_predicted"] == pytest.approx(risks.mean(), abs=1e-4)
    expected = calibration_curve(labels, risks, n_bins=10, strategy="quantile")
    curve = [[each[key] for each in metrics["reliability"]] for key in ("observed", "predicted")]
    np.testing.assert_allclose(curve, expected, atol=0.015)


@pytest.mark.parametrize(("classes", "shift"), [(2, [0, 1.5]), (4, 0)])
def test_recalibration_recovers_the_true_probabilities(classes, shift):
    task, (logits, labels) = Classification(classes=list("abcd"[:classes])), drawn(20_000, classes)
    distorted = 3 * logits + shift
    scale, offset = task.recalibrate(task.counts(distorted, labels, None), None)
    np.testing.assert_allclose(softmax(scale * distorted + offset), softmax(logits), atol=0.02)


def test_it_builds_on_the_calibration_that_the_counts_were_made_under():
    (logits, labels), current = drawn(20_000), np.array([[2, 2], [0, -1]])
    scale, offset = BINARY.recalibrate(BINARY.counts(2 * logits + [0, -1], labels, None), current)
    np.testing.assert_allclose([*scale, np.diff(offset).item()], [1, 1, 0], atol=0.04)


def test_few_rows_move_it_little_and_none_reverse_the_scores():
    logits, labels = drawn(5000)
    scale, _ = BINARY.recalibrate(BINARY.counts(logits[:12], labels[:12], None), None)
    assert scale == pytest.approx(1, abs=0.15)
    reversed_scale, _ = BINARY.recalibrate(BINARY.counts(-logits, labels, None), None)
    assert reversed_scale == pytest.approx(0.01)
    assert BINARY.recalibrate(BINARY.counts(logits, 0 * labels, None), None) is None


def test_class_weights_move_the_prediction_and_not_the_probability():
    task, logits = BINARY.model_copy(), np.log([[0.95, 0.05], [0.8, 0.2]])
    task.decide_by("balanced")
    columns = task.predict(logits, None)
    assert list(columns["prediction"]) == ["no", "yes"]
    np.testing.assert_allclose(columns["probability_yes"], [0.05, 0.2])
    np.testing.assert_allclose(softmax(task.initial_calibration()[1:]), [[0.9, 0.1]])
