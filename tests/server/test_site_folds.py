"""The estimate for a new site, and what each site gains by joining."""

import numpy as np
import pytest

from fedgen_app.builders.exact_start import fit_start
from fedgen_app.node import local_model
from fedgen_app.training.trainer import Trainer
from tests.fleet import DEFAULT_MODEL
from tests.report.reading import Report
from tests.server.test_round_loop import Counting
from tests.studies import cohort, study
from tests.support import NO_EXTRAS, execute, tapped_grid


def test_folds_ride_in_the_same_exchanges_and_stacks_and_change_nothing(clinics, monkeypatch):
    sizes, train = [], Trainer._train_stack
    monkeypatch.setattr(Trainer, "_train_stack", lambda *a: sizes.append(len(a[2])) or train(*a))
    settings = DEFAULT_MODEL | {"model.penalty": 4096, "evaluation.local-models": False}
    with_folds, without = Counting(nodes=1), Counting(nodes=1)
    finished = clinics(settings, with_folds)
    assert sizes == [3 + 3 * 2] * 4
    plain = clinics(settings | NO_EXTRAS, without)
    assert len(with_folds.pushes) == len(without.pushes)
    assert (finished.sha256, finished.metrics) == (plain.sha256, plain.metrics)
    assert plain.summary["expected_at_new_site"] is None


@pytest.mark.parametrize("strategy", ["fedgen", "erm"])
def test_a_folds_score_is_that_of_a_run_without_its_site(tmp_path, strategy):
    frame = cohort(
        1500, "abc", log_odds=lambda f: np.where(f.site == "a", 0.5 * f.x0 + 4 * f.x1, f.x0)
    )
    run = study(tmp_path, frame, extras=True)
    settings = {"strategy": strategy, "model": "mlp", "rounds": 3, "evaluation.local-models": False}
    expected = run(settings).summary["expected_at_new_site"]
    without = run(settings | {"data.test-clients": ["a"]}).summary
    assert expected["scores"]["a"] == pytest.approx(without["test_auc"], abs=0.05)
    assert expected["scores"]["a"] < 0.65  # though a model that has seen it does well there
    assert expected["score"] == pytest.approx(np.mean(list(expected["scores"].values())))
    assert expected["low"] < min(expected["scores"].values()) < expected["score"] < expected["high"]


def test_each_fold_is_audited_without_its_sites(tmp_path):
    """Only the site `c` shows that the tag is a shortcut, so its fold must fall for it."""
    frame = cohort(3000, "abc", log_odds=lambda f: 2 * (f.x0 + f.x1))
    frame["x2"] += frame.x0
    run = study(tmp_path, frame, extras=True, inject=[{"name": "tag", "train": [0.95, 0.95, 0.55]}])
    summary = run({"rounds": 1}).summary
    assert summary["suppressed"] == ["tag"]
    assert (
        summary["expected_at_new_site"]["scores"]["c"] < summary["clients"]["c"]["test_auc"] - 0.05
    )


def test_no_test_label_moves_the_model_or_the_estimate(tmp_path):
    frame = cohort(1200).assign(day=np.arange(1200))
    is_test = (frame.site == "u") | (frame.day >= 970)
    flipped = frame.outcome.where(~is_test, frame.outcome.map({"yes": "no", "no": "yes"}))
    one, other = (
        study(tmp_path / name, frame.assign(outcome=labels), extras=True, time="day")(
            {"rounds": 2}
        ).summary
        for name, labels in [("one", frame.outcome), ("other", flipped)]
    )
    assert one["test_auc"] == pytest.approx(1 - other["test_auc"])
    for key in ("weights_sha256", "calibration", "expected_at_new_site", "start"):
        assert one[key] == other[key]


def test_if_the_rounds_memorise_the_sites_round_0_is_delivered(tmp_path):
    """The effect of `x1` flips from site to site, and a network can tell them by `size`."""
    frame = cohort(3600, range(12), log_odds=lambda f: f.x0 + 3 * f.x1 * (-1) ** (f.site // 2))
    frame["size"] = frame.site // 2 + frame.x3 / 20
    frame["site"] = "s" + (frame.site // 2).astype(str)
    run = study(tmp_path, frame, extras=True, **{"allow-shift": "size"})
    finished = run({"strategy": "fedavg", "rounds": 12, "evaluation.local-models": False})
    assert finished.summary["best"]["round"] > finished.summary["delivered_round"] == 0
    assert not any(map(np.any, finished.model.state.weights.values()))
    assert "did worse at held-out sites" in Report(finished.folder.path).text


def test_small_or_pure_sites_are_scored_as_folds_or_by_accuracy(tmp_path):
    settings = {"model": "linear", "strategy": "fedavg", "data.classes": ["no", "yes"]}
    tiny = study(tmp_path / "tiny", cohort(300, [f"s{each}" for each in range(15)]), extras=True)
    expected = tiny(settings).summary["expected_at_new_site"]
    assert (expected["metric"], expected["over"], len(expected["scores"])) == ("auc", "folds", 3)
    frame = cohort(600, "ab")
    frame["site"] = frame.site.where(frame.outcome == "no", "c")
    pure = study(tmp_path / "pure", frame, extras=True)(settings).summary
    assert (
        pure["expected_at_new_site"]["metric"] == pure["gain_by_site"]["c"]["metric"] == "accuracy"
    )


def test_two_sites_give_no_estimate(tmp_path):
    summary = study(tmp_path, cohort(400, "abu"), extras=True)({"model": "linear"}).summary
    assert summary["expected_at_new_site"] is None
    assert list(summary["gain_by_site"]) == ["a", "b"]


def test_a_fold_that_fails_costs_only_the_estimate(clinics):
    def failing(job, client, outcome):
        return "no room" if "fedgen/held-out" in job.content else None

    summary = clinics({"evaluation.folds": 3}, tapped_grid(failing)).summary
    assert (summary["expected_at_new_site"], summary["weights_sha256"]) == (None, clinics().sha256)
    assert any("a fold failed" in each and "no room" in each for each in summary["notices"])


def test_a_small_site_gains_and_one_with_its_own_rule_does_not(tmp_path):
    small = list("vwxyz")
    sites = ["large"] * 24 + ["odd"] * 4 + small
    frame = cohort(
        2200, sites, log_odds=lambda f: np.where(f.site == "odd", 3 * f.x3, 3 * f.x0 * f.x1)
    )
    finished = study(tmp_path, frame, extras=True)(
        {"strategy": "fedavg", "evaluation.folds": 0, "rounds": 12}
    )
    gains = finished.summary["gain_by_site"]
    assert np.mean([gains[name]["gain"] for name in small]) > 0.03
    assert gains["odd"]["gain"] < -0.05
    assert gains["odd"]["federated"] == finished.summary["clients"]["odd"]["test_auc"]
    assert "better alone: odd" in Report(finished.folder.path).answer("gain")


def test_a_few_validation_rows_do_not_tune_a_sites_own_model_by_luck(tmp_path, monkeypatch):
    """A baseline that is tuned worse than it could be would overstate the gain from joining."""
    generator, sites = np.random.default_rng(0), [f"s{each}" for each in range(16)]
    frame = cohort(1600, sites, log_odds=lambda f: (f.x0 - f.x1) / 2)
    frame = frame.assign(**{f"noise{each}": generator.normal(size=1600) for each in range(20)})
    penalties, states, train = [], [], local_model.train_alone

    def fit(*arguments):
        state, found = fit_start(*arguments)
        penalties.append(found.penalty)
        return state, found

    def keep(*arguments):
        states.extend(trained := list(train(*arguments)))
        return trained

    monkeypatch.setattr(local_model, "fit_start", fit)
    monkeypatch.setattr(local_model, "train_alone", keep)
    study(tmp_path, frame)({"strategy": "fedavg", "evaluation.local-models": True, "rounds": 8})
    assert len(penalties) == len(states) == len(sites)
    assert min(penalties) >= 2
    assert max(penalties) <= 32
    # The outcome is additive, so any round that won did so by chance.
    assert sum(state.weights["layers.2.weight"].any() for _, state in states) <= 1


def test_a_sites_own_model_is_what_it_would_get_by_running_alone(tmp_path):
    run = study(tmp_path, cohort(1500, "abc"), extras=True)
    local = run({"model": "linear"}).summary["gain_by_site"]["b"]["local"]
    alone = run({"model": "linear", "data.skip-clients": ["a", "c"]}).summary
    assert local == pytest.approx(alone["test_auc"], abs=0.001)


def test_a_real_node_shows_its_owner_the_gain(clinics, capsys):
    request = clinics.deployed({"evaluation.local-models": True})
    gain = execute(request, clinics.fleet()).summary["gain_by_site"]["b"]
    line = f"has AUC {gain['federated']:.3f}, and one trained here alone has {gain['local']:.3f}."
    assert line in capsys.readouterr().out
