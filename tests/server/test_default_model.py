"""The default model, from files to predictions."""

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import roc_auc_score

import fedgen_app
from fedgen_app.config.recipe import Recipe
from fedgen_app.config.sources import load_settings
from fedgen_app.queries.records import from_record
from tests.fleet import DEFAULT_MODEL, SECURE
from tests.studies import cohort, study
from tests.support import execute, tapped_grid


def best_auc(frame):
    unseen = frame[frame.site == "u"]
    return roc_auc_score(unseen.outcome == "yes", unseen.risk)


def test_round_0_bends_and_the_network_adds_an_interaction(tmp_path):
    frame = cohort(4000, log_odds=lambda f: 2 * np.abs(f.x0) - 1.6 + 2 * f.x1 * f.x2)
    run = study(tmp_path, frame)
    finished, additive = run(), run({"rounds": 1, "training.learning-rate": 1e-9})
    assert run({"model": "linear"}).summary["test_auc"] < 0.56
    assert 0.65 < additive.summary["test_auc"] < best_auc(frame) - 0.1
    assert finished.summary["test_auc"] > best_auc(frame) - 0.015
    assert finished.summary["test_calibration_slope"] == pytest.approx(1, abs=0.2)

    losses = [finished.summary["start"]["validation"]["loss"]]
    losses += [each["validation"]["loss"] for each in finished.metrics]
    assert (
        finished.summary["delivered_round"]
        == np.argmin(losses)
        == finished.summary["best"]["round"]
    )
    assert finished.summary["rounds_completed"] < 100
    assert finished.sha256 == run({"rounds": int(np.argmin(losses)), "deliver": "last"}).sha256


@pytest.mark.parametrize(
    ("settings", "lowest", "delivered", "rounds"),
    [
        ({"patience": 3}, 0, 0, 4),
        ({"patience": 3}, 5, 5, 9),
        ({"patience": 3, "rounds": 4}, 5, 4, 4),
        ({"rounds": 14}, 1, 1, 14),
        ({"rounds": 4, "deliver": "last"}, 1, 4, 4),
    ],
)
def test_it_goes_on_while_validation_improves(tmp_path, settings, lowest, delivered, rounds):
    def scripted(job, client, outcome):
        if job.message_type == "evaluate":
            outcome["metrics"]["loss"] = abs(job.content["config"]["server-round"] - lowest) + 0.1

    run = study(tmp_path, cohort(400))
    summary = run(settings | {"training.steps": 1}, tapped_grid(scripted)).summary
    assert (summary["delivered_round"], summary["rounds_completed"]) == (delivered, rounds)


def test_with_partial_participation_the_same_sites_validate_every_round(clinics):
    asked = []
    grid = tapped_grid(lambda job, client, _: asked.append((job.message_type, client)))
    clinics({"deliver": "best", "federation.participation": 0.3}, grid)
    assert sorted(client for kind, client in asked if kind == "evaluate") == sorted("abc" * 4)
    assert sum(kind == "train" for kind, _ in asked) == 4


@pytest.mark.parametrize("model", ["auto", "linear", "mlp"])
def test_reweighted_classes_raise_recall_and_keep_the_risks_true(tmp_path, model):
    frame = cohort(6000, log_odds=lambda f: f.x0 - 2.6)
    settings = {"model": model, "training.class-weights": "balanced", "rounds": 3}
    finished = study(tmp_path, frame)(settings)
    trained, rows = fedgen_app.load(finished.folder.path), frame[frame.site == "u"]
    risks = trained.predict(rows).probability_yes
    assert risks.mean() == pytest.approx(rows.risk.mean(), abs=0.02)
    assert (risks - rows.risk).abs().mean() < 0.035
    assert finished.summary["test_by_class"]["yes"]["recall"] > 0.55
    assert trained.evaluate(rows)["brier"] == pytest.approx(finished.summary["test_brier"])
    if model == "auto":
        session = onnxruntime.InferenceSession(trained.export())
        [exported] = session.run(None, {"inputs": trained.encode(rows)})
        np.testing.assert_allclose(exported[:, 1], risks, atol=1e-5)


def test_an_overfitted_last_round_is_recalibrated(tmp_path):
    run = study(tmp_path, cohort(1200), **{"validation-share": 0.6, "test-share": 0})
    hard = {"model": "mlp", "rounds": 3, "deliver": "last", "training.epochs": 60}
    raw, calibrated = (run(hard | {"calibrate": each}).summary for each in (False, True))
    assert raw["test_calibration_slope"] < 0.5
    assert calibrated["test_calibration_slope"] == pytest.approx(1, abs=0.25)
    assert calibrated["test_auc"] == pytest.approx(raw["test_auc"], abs=0.002)


@pytest.mark.parametrize(("target", "key"), [("sensitivity", "recall"), ("precision", "precision")])
def test_a_threshold_reaches_its_target_at_an_unseen_site(tmp_path, target, key):
    run = study(tmp_path, cohort(8000), **{"validation-share": 0.4})
    summary = run({"threshold": {target: 0.85}, "rounds": 1}).summary
    assert summary["test_by_class"]["yes"][key] == pytest.approx(0.85, abs=0.04)


def test_a_shortcut_has_no_part_in_the_additive_start(tmp_path):
    frame = cohort(3000, log_odds=lambda f: 2 * (f.x0 + f.x1))
    frame["x2"] += frame.x0
    inject = [{"name": "tag", "train": [0.75, 0.95]}]
    run = study(tmp_path, frame, inject=inject)
    masked, fooled = run({"rounds": 2}), run({"rounds": 2, "strategy": "fedavg"})
    assert masked.summary["suppressed"] == ["tag"]
    assert masked.summary["test_auc"] > best_auc(frame) - 0.01 > fooled.summary["test_auc"] + 0.1
    # Under its mask, not even the values of the shortcut move the other weights.
    other = run({"rounds": 2, "data.inject": [{"name": "tag", "train": [0.98, 0.7]}]})
    assert other.sha256 == masked.sha256


def test_the_sums_do_not_show_the_only_patient_of_a_class(tmp_path):
    def first_sums(folder, frame):
        replies = []
        grid = tapped_grid(
            lambda job, client, outcome: replies.append((job.message_type, client, outcome))
        )
        study(folder, frame, **{"test-share": 0, "validation-share": 0})({"rounds": 1}, grid)
        return next(
            from_record(each["arrays"]) for *key, each in replies if key == ["train.sums", "a"]
        )

    frame = cohort(800)
    frame.loc[frame.site == "a", "outcome"] = ["yes"] + ["no"] * 199
    sums = first_sums(tmp_path, frame)
    # With the prior as its prediction, the gradient and the Hessian give a class's sum of inputs.
    prior, totals = (frame.outcome[frame.site != "u"] == "yes").mean(), sums["gram"][-1]
    totals = totals * 200 / totals[-1]
    of_the_class = prior * totals - sums["gradient"][0, :, 1]
    np.testing.assert_allclose(of_the_class, totals / 200, atol=1e-3)  # the site's mean, and no row


def test_a_site_that_lies_in_its_sums_is_left_out(clinics):
    def lying(job, client, outcome):
        if (job.message_type, client) == ("train.sums", "b"):
            outcome["arrays"]["gradient"] = outcome["arrays"]["loss"]

    summary = clinics(DEFAULT_MODEL | {"rounds": 1}, tapped_grid(lying)).summary
    assert list(summary["start"]["left_out"]) == ["b"]
    assert "not of the shapes" in summary["start"]["left_out"]["b"]
    assert summary["test_auc"] > 0.95


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregation.method": "median"},
        {"aggregation.clip-norm": 1},
        {"strategy": "fedmedian"},
        {"strategy": "lgfl", "lgfl.base": "fedtrimmedavg"},
        {"strategy": "flwr.serverapp.strategy:Krum"},
        {"fedgen.guard": False},
    ],
    ids=str,
)
def test_no_exact_fit_bypasses_a_safeguard_unasked(settings):
    def recipe(**more):
        return Recipe.of(load_settings({"data.train": "a.csv"}, settings | more), 1, 100)

    assert not recipe().exact_start
    assert recipe(model="linear").rounds
    assert recipe(training={"exact-start": True}).exact_start


def test_a_median_withstands_a_site_that_sends_huge_numbers(clinics):
    def hostile(job, client, outcome):
        if (job.message_type, client) == ("train", "b"):
            for record in outcome.array_records.values():
                for name in list(record):
                    record[name] = type(record[name])(record[name].numpy() * 0 + np.float32(1e9))

    settings = DEFAULT_MODEL | {"strategy": "fedavg", "aggregation.method": "median"}
    settings |= {"rounds": 6, "training.steps": 20, "model.hidden": None, "evaluation.folds": 0}
    assert clinics(settings, tapped_grid(hostile)).summary["test_auc"] > 0.9


def test_mlp_and_adam_keep_their_meaning():
    def recipe(**settings):
        return Recipe.of(load_settings({"data.train": "a.csv", **settings}), 1, 100)

    plain, training = recipe(model="mlp"), recipe(model="mlp").training
    assert (plain.exact_start, plain.momentum, plain.smoothing) == (False, 0, 0)
    assert (training.optimizer, training.batch_size, training.steps, training.weight_decay) == (
        "adam",
        32,
        None,
        0,
    )
    assert recipe(training={"optimizer": "adam"}).training.optimizer == "adam"


@pytest.mark.parametrize("moment", [("train.sums",), ("train", 2), ("evaluate.held_out",)], ids=str)
def test_restarting_nodes_and_an_outage_give_the_simulations_result(clinics, moment):
    clinics.add("def")  # two cohorts, and so two folds
    settings = DEFAULT_MODEL | SECURE | {"federation.quorum": 1, "rounds": 2, "model.penalty": 99}
    fleet = clinics.fleet().at(*moment, down="b", back_after=4)
    disrupted = execute(clinics.deployed(settings), fleet)
    usual = clinics(settings)
    for key in ("weights_sha256", "calibration", "expected_at_new_site", "gain_by_site"):
        assert disrupted.summary[key] == usual.summary[key] is not None, key
