"""A new site's labelled rows recalibrate the model, and fine-tune it where that clearly helps."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.classification import Classification
from fedgen_app.training import refit
from tests.inference.sites import TASKS, labelled, people, risk
from tests.report.reading import Report

ERRORS = {
    "binary": "brier",
    "classes": "brier",
    "regression": "rmse",
    "survival": "integrated_brier",
}
RANKINGS = {"binary": "auc", "classes": "auc", "regression": "r2", "survival": "c_index"}


def sicker(frame):
    return risk(frame) + 1.2


def other_drug(frame):
    return risk(frame) + 0.8 * (frame.dose - 5)


def fit(model, task, truth, rows, folder):
    """Return the adapted model, and its scores on other rows after those of the shipped one."""
    given, others = (labelled(people(n, s), task, truth, s) for n, s in [(rows, 3), (3000, 4)])
    adapted = model.adapt(given, folder / "adapted")
    return adapted, model.evaluate(others), adapted.evaluate(others)


@pytest.mark.parametrize("task", TASKS)
def test_200_rows_correct_the_risks_and_keep_their_order(trained, task, tmp_path):
    adapted, before, after = fit(trained(task), task, sicker, 200, tmp_path)
    facts = adapted.summary["adaptation"]["labels"]
    assert (facts["rows"], facts["fine_tuned"]) == (200, False)
    assert facts["after"] < facts["before"]
    assert after[ERRORS[task]] < 0.9 * before[ERRORS[task]]
    assert after[RANKINGS[task]] > before[RANKINGS[task]] - 0.002
    if task == "binary":
        assert after["mean_predicted"] == pytest.approx(after["mean_observed"], abs=0.04)
    if task == "regression":
        assert before["interval_coverage"] < 0.3
        assert after["interval_coverage"] == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("task", TASKS)
def test_a_site_like_the_training_sites_loses_next_to_nothing(trained, task, tmp_path):
    _, before, after = fit(trained(task), task, risk, 200, tmp_path)
    assert after[ERRORS[task]] < 1.01 * before[ERRORS[task]]


@pytest.mark.parametrize(
    ("task", "network"),
    [*((each, "auto") for each in TASKS), ("binary", "mlp"), ("binary", "linear")],
)
def test_an_effect_that_differs_here_is_learnt(trained, task, network, tmp_path):
    adapted, before, after = fit(trained(task, network), task, other_drug, 400, tmp_path)
    facts = adapted.summary["adaptation"]["labels"]
    assert facts["fine_tuned"]
    assert after[RANKINGS[task]] > before[RANKINGS[task]] + 0.1
    assert after[ERRORS[task]] == pytest.approx(facts["after"], rel=0.2)
    assert adapted.suppressed == ["shoe"]


def test_labels_that_seem_swapped_are_asked_about(trained, tmp_path):
    rows = labelled(people(300, 3), truth=lambda frame: -risk(frame))
    with pytest.raises(fedgen_app.FedGenError, match=r"other way round.*data\.allow-shift=y"):
        trained().adapt(rows, tmp_path / "adapted")
    adapted = trained().adapt(rows, tmp_path / "adapted", overrides={"data.allow-shift": "y"})
    assert adapted.evaluate(rows)["auc"] > 0.7


def test_without_priors_it_is_logistic_recalibration(monkeypatch):
    monkeypatch.setattr(refit, "SHIFT_SCALE", 100)
    monkeypatch.setattr(refit, "SLOPE_SCALE", 100)
    generator = np.random.default_rng(0)
    scores = generator.normal(size=500)
    labels = (0.6 * scores - 1 + generator.logistic(size=500) > 0) * 1
    outputs, task = np.outer(scores, [0, 1]), Classification(classes=["no", "yes"])
    found = refit.RefitRows(task, outputs, np.empty((500, 0)), labels).fit(None)
    expected = LogisticRegression(C=np.inf, tol=1e-8).fit(scores[:, None], labels)
    assert found.slope == pytest.approx(expected.coef_.item(), abs=2e-3)
    assert np.diff(found.intercept) == pytest.approx(expected.intercept_, abs=2e-3)


@pytest.mark.parametrize("is_tuned", [True, False])
def test_a_tuned_threshold_keeps_its_decisions_and_a_given_one_its_risk(
    trained, tmp_path, is_tuned
):
    saved = SavedModel.read(trained().folder / "model.safetensors")
    replace(saved, threshold=0.3, is_threshold_tuned=is_tuned).write(tmp_path / "m")
    model, rows = fedgen_app.load(tmp_path / "m"), people(500, seed=5)
    adapted, *_ = fit(model, "binary", sicker, 200, tmp_path)
    assert adapted.predict(rows).prediction.equals(model.predict(rows).prediction) == is_tuned
    assert (SavedModel.read(adapted.folder / "model.safetensors").threshold == 0.3) != is_tuned


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        (["low", "raised"] * 5 + [None] * 290, "20 labelled rows"),
        (["low"] * 300, "the same in all"),
    ],
)
def test_labels_that_can_show_nothing_are_not_used(trained, tmp_path, labels, why):
    rows = people(300, seed=6).assign(y=labels)
    with pytest.warns(UserWarning, match=f"The labels were not used, as .*{why}"):
        adapted = trained().adapt(rows, tmp_path / "adapted", overrides={"data.allow-shift": "y"})
    assert adapted.predict(rows).equals(trained().predict(rows))


def test_the_commands_and_the_report_say_what_was_done(trained, tmp_path, capsys):
    labelled(people(200, 3), truth=sicker).to_csv(file := tmp_path / "rows.csv", index=False)
    out = tmp_path / "adapted"
    app(["adapt", str(trained().folder), str(file), "--out", str(out)], standalone_mode=False)
    done = "Recalibrated on 200 labelled rows. Fine-tuning brought no clear gain. Cross-validated"
    assert done in capsys.readouterr().out
    assert done in Report(out).sections["How it was adapted"]
    app(["evaluate", str(out), str(file)], standalone_mode=False)
    assert "It was fitted to 200 labelled rows" in capsys.readouterr().out
