"""Regression, forecasts, survival and derived labels work from the files to the export."""

import json
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.names import STRATEGY_NAMES
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.queries.records import ROUND
from fedgen_app.server.request import RunRequest
from tests.fleet import NOWHERE, SECURE, Fleet
from tests.labels import EXAMPLES, example, example_data, lifetimes
from tests.report.reading import Report
from tests.studies import cohort, study
from tests.support import NO_EXTRAS, PROJECT, assert_same_model, execute, tapped_grid
from tests.tables import patients, write_sites

NUMERIC = ["regression", "forecast", "survival"]
BRIEF = NO_EXTRAS | {"rounds": 2, "model.penalty": 8, "training.steps": 5, "personal.rounds": 2}
ALL_ROWS = {"validation-share": 0, "test-share": 0}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The examples of docs/tasks.md, as they are written."""
    return {name: example(tmp_path_factory.mktemp(name), name)() for name in EXAMPLES}


def rows_at(name, site="west"):
    data = example_data(name)
    return pd.read_csv(data["train"]).loc[lambda frame: frame[data["client"]] == site]


def test_the_examples_learn_what_there_is_to_learn(runs):
    homes, load, patients, claims = (each.summary for each in runs.values())
    assert homes["test_r2"] > 0.85
    assert homes["calibrated_on"] == "held-out-sites"
    for summary in (homes, load):
        assert summary["test_interval_coverage"] == pytest.approx(0.9, abs=0.05)
    assert all(each["model"] < 0.7 * each["mae"] for each in load["test_baselines"].values())
    assert patients["test_c_index"] > 0.68
    assert patients["test_integrated_brier"] < 0.9 * patients["test_baseline_brier"]
    assert claims["test_auc"] > 0.7
    for summary, key in [(homes, "r2"), (patients, "c_index")]:
        expected = summary["expected_at_new_site"]
        assert expected["low"] < summary[f"test_{key}"] < expected["high"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_key_of_the_summary_is_described(runs, name):
    page = (PROJECT / "docs/results.md").read_text()
    assert [key for key in runs[name].summary if f"`{key}`" not in page] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_evaluate_repeats_the_runs_scores(runs, name, capsys):
    finished, task = runs[name], runs[name].model.schema.task
    found = fedgen_app.load(finished.folder.path).evaluate(rows_at(name))
    for key in (task.headline_name, f"{task.headline_name}_interval", task.score_name, "rows"):
        assert found[key] == pytest.approx(finished.summary[f"test_{key}"], rel=1e-5)
    command = ["evaluate", str(finished.folder.path), example_data(name)["train"]]
    app(command, standalone_mode=False)
    assert "95% interval" in capsys.readouterr().out
    app([*command, "--json"], standalone_mode=False)
    assert json.loads(capsys.readouterr().out)["rows"] > found["rows"]


def test_predictions_need_no_label_and_give_the_reported_scores(runs):
    homes, load, patients = (fedgen_app.load(runs[name].folder.path) for name in NUMERIC)
    rows = rows_at("regression")
    found = homes.predict(rows.drop(columns="price"))
    assert r2_score(rows.price, found.prediction) == pytest.approx(homes.summary["test_r2"])
    assert (
        rows.price.between(found.lower, found.upper).mean()
        == homes.summary["test_interval_coverage"]
    )

    rows = rows_at("forecast")
    found, by_horizon = load.predict(rows), load.summary["test_by_horizon"]
    assert len(found) == len(rows) - 23
    for column, horizon in [("prediction", 1), ("prediction_6", 6)]:
        errors = found[column][:-6].to_numpy() - rows.kw[23 + horizon :][: len(found) - 6]
        tested = errors.abs()[-load.summary["test_rows"] :]  # after the training sites' times
        assert tested.mean() == pytest.approx(by_horizon[str(horizon)]["mae"], rel=1e-5)
    assert load.summary["test_rows"] == pytest.approx(0.2 * len(rows), rel=0.1)
    assert [*pd.to_datetime(found.forecast_time_6[:-6])] == [*pd.to_datetime(rows.time[29:])]

    rows = rows_at("survival")
    found = patients.predict(rows[["age", "stage"]])
    assert list(found) == ["prediction", "risk", "survival_365", "survival_1095"]
    exact = concordance_index_censored(rows.status == "dead", rows.days, found.risk)[0]
    assert exact == pytest.approx(patients.summary["test_c_index"])
    between = patients.predict(rows, overrides={"data.survival-times": [730]}).survival_730
    assert between.between(found.survival_1095, found.survival_365, "neither").all()


def test_a_forecast_follows_a_level_that_training_never_saw(runs):
    model, rows = fedgen_app.load(runs["forecast"].folder.path), rows_at("forecast")
    with warnings.catch_warnings(action="ignore"):
        found = model.evaluate(rows.assign(kw=rows.kw + 100), overrides={"data.allow-shift": "kw"})
    assert found["mae"] < found["baselines"]["persistence"]["mae"] / 2
    with pytest.raises(FedGenError, match="horizon is fixed by training"):
        model.predict(rows, overrides={"data.window.horizon": 2})


def test_a_case_whose_event_has_happened_is_predicted_as_certain(runs):
    rows = rows_at("log").groupby("claim").head(3)
    with warnings.catch_warnings(action="ignore"):
        found = fedgen_app.load(runs["log"].folder.path).predict(rows).set_index("claim")
    decided = rows.activity.eq("Reject").groupby(rows.claim).any()
    assert decided.any()
    assert ((found.probability_True == 1) == decided[found.index]).all()
    assert "hold the deciding event already" in Report(runs["log"].folder.path).text


@pytest.mark.parametrize("name", NUMERIC)
def test_the_export_gives_the_columns_of_predict(runs, name):
    model, rows = fedgen_app.load(runs[name].folder.path), rows_at(name)
    session = onnxruntime.InferenceSession(model.export())
    [found] = session.run(["predictions"], {"inputs": model.encode(rows)})
    expected = model.predict(rows)[runs[name].model.schema.task.columns]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("name", EXAMPLES)
def test_real_nodes_and_a_resume_give_the_simulations_result(tmp_path, name):
    def interrupt(job, *_):
        if ROUND in job.content and job.content[ROUND][ROUND] == 2:
            raise KeyboardInterrupt

    run = example(tmp_path, name, **BRIEF | {"evaluation.folds": 2})
    whole, request = run(), run.request()
    with pytest.raises(KeyboardInterrupt):
        execute(request, tapped_grid(interrupt))
    resumed = execute(RunRequest.resumed(request.folder.path))
    assert (resumed.hashes, resumed.metrics) == (whole.hashes, whole.metrics)
    sites = list(whole.summary["clients"])
    nodes = {site: {"client": site, "data": example_data(name)["train"]} for site in sites}
    deployed = execute(run.request(NOWHERE | {"federation.clients": sites}), Fleet(tmp_path, nodes))
    whole = run(SECURE)
    assert_same_model(deployed, whole, atol=2e-5)  # one node stacks its sites, and rounds otherwise
    key = f"test_{whole.model.schema.task.headline_name}"
    assert deployed.summary[key] == pytest.approx(whole.summary[key], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "key", "limit"), [("regression", "mae", 6e4), ("survival", "integrated_brier", 0.2)]
)
@pytest.mark.parametrize("strategy", [*sorted({*STRATEGY_NAMES} - {"fedsr"}), "unguarded"])
def test_every_strategy_learns(tmp_path, name, key, limit, strategy):
    chosen = {"fedgen.guard": False} if strategy == "unguarded" else {"strategy": strategy}
    settings = BRIEF | {"rounds": 4, "training.steps": 15} | chosen
    assert example(tmp_path, name, **settings)().summary[f"test_{key}"] < limit


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "fedsr"}, "needs classes"),
        ({"threshold": 0.3}, "threshold is for two classes"),
        ({"training.class-weights": "balanced"}, "Use data.weight"),
        ({"strategy": "lgfl", "personal.metric": "balanced-accuracy"}, "is for classes"),
    ],
)
def test_a_setting_for_classes_is_refused_before_training(tmp_path, settings, message):
    with pytest.raises(FedGenError, match=message):
        example(tmp_path, "regression")(settings)


def test_lgfl_lowers_each_sites_own_error_within_its_floor(tmp_path):
    frame = cohort(1600)
    frame["outcome"] = (
        2 * frame.x0 + frame.site.map({"a": -1, "b": 0, "c": 1, "u": 0}) + frame.x3 / 9
    )
    settings = {"strategy": "lgfl", "rounds": 2, "lgfl.beta": 0, "personal.learning-rate": 0.003}
    free = study(tmp_path, frame)(settings).summary["personal"]
    assert free["own"] < free["global"]["own"] / 2
    assert free["others"] > 1.3 * free["global"]["others"]
    held = study(tmp_path / "floor", frame)(settings | {"lgfl.floor": 0.9}).summary["personal"]
    assert held["others"] < 1.15 * held["global"]["others"]


@pytest.mark.parametrize("model", ["auto", "cnn", "gru"])
@pytest.mark.parametrize("task", ["regression", "survival"])
def test_text_and_lists_are_inputs_too(tmp_path, task, model):
    frame, generator = cohort(800), np.random.default_rng(0)
    frame["series"] = [each + generator.normal(size=8).cumsum() / 9 for each in frame.x0]
    frame["note"] = [f"the reading was {'very high' if v > 0 else 'rather low'}" for v in frame.x1]
    signal = frame.x0 + (frame.x1 > 0)
    frame["days"], events = lifetimes(2 * signal.to_numpy()).T
    frame["outcome"] = signal if task == "regression" else events
    data = {"features": ["series", "note"], "types": {"series": "list", "note": "text"}}
    data |= {"text": {"buckets": 32}} | ({"duration": "days"} if task == "survival" else {})
    settings = {
        "model.name": model,
        "rounds": 3,
        "training.steps": 25,
        "training.learning-rate": 0.01,
    }
    summary = study(tmp_path, frame, **data)(settings).summary
    assert summary["test_r2" if task == "regression" else "test_c_index"] > 0.78


@pytest.mark.parametrize("derive", ["next", "remaining-time"])
def test_the_next_activity_and_the_remaining_time_are_learnt(tmp_path, derive):
    settings = NO_EXTRAS | {"data.derive": derive, "data.label": "activity", "rounds": 8}
    finished = example(tmp_path, "log", **settings)()
    assert finished.summary["test_auc" if derive == "next" else "test_r2"] > (
        0.85 if derive == "next" else 0.35
    )
    running = rows_at("log").groupby("claim").head(2)
    assert len(fedgen_app.load(finished.folder.path).predict(running)) == 120


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_linear_is_scikit_learns_fit_with_or_without_weights(tmp_path, task, weighted):
    frame = cohort(1200).assign(w=lambda f: np.exp(f.x2) * (1 + 4 * (f.site == "a")))
    if task == "regression":
        frame["outcome"] = 100 * np.exp(frame.x0 / 2) + 7 * frame.x1 * frame.x2
    data = ALL_ROWS | ({"weight": "w"} if weighted else {"ignore": "w"})
    finished = study(tmp_path, frame, **data)({"model": "linear", "strategy": "fedavg"})
    rows = frame[frame.site != "u"]
    peer = LinearRegression() if task == "regression" else LogisticRegression(C=np.inf, tol=1e-10)
    peer.fit(rows.filter(regex="^x"), rows.outcome, rows.w if weighted else None)
    found = [each["coefficient"] for each in finished.summary["coefficients"]["terms"]]
    np.testing.assert_allclose(found, np.append(peer.intercept_, peer.coef_), rtol=1e-4, atol=1e-4)


def test_linear_gives_the_hazard_ratios_of_a_cox_model(tmp_path):
    frame = cohort(2000)
    frame["days"], frame["outcome"] = lifetimes((frame.x0 - frame.x1 / 2).to_numpy()).T
    finished = study(tmp_path, frame, duration="days", **ALL_ROWS)({"model": "linear"})
    rows, terms = frame[frame.site != "u"], finished.summary["coefficients"]["terms"]
    outcomes = Surv.from_arrays(rows.outcome, rows.days)
    cox = CoxPHSurvivalAnalysis().fit(rows.filter(regex="^x"), outcomes)
    np.testing.assert_allclose(
        [each["hazard_ratio"] for each in terms], np.exp(cox.coef_), rtol=0.03
    )
    assert terms[2]["standard_error"] == pytest.approx(rows.outcome.sum() ** -0.5, rel=0.1)
    assert "Hazard ratios" in Report(finished.folder.path).sections


@pytest.mark.parametrize("model", ["auto", "mlp"])
def test_rows_and_whole_sites_count_by_their_weights(tmp_path, model):
    frame = cohort(2400)
    is_wrong = (frame.site == "a") | ((frame.site == "b") & (frame.index % 8 < 4))
    frame = frame.assign(
        outcome=np.where(is_wrong, -frame.x0, frame.x0), w=np.where(is_wrong, 0.001, 1)
    )
    run = study(tmp_path, frame, weight="w", ignore=["x1", "x2", "x3"])
    finished = run({"model.name": model, "strategy": "fedavg", "rounds": 6})
    assert finished.summary["test_r2"] > 0.98
    assert finished.summary["features"] == ["x0"]


def test_predict_scores_the_rows_that_the_filter_left_out_and_evaluate_does_not(tmp_path):
    data = write_sites(tmp_path / "sites", a=patients(300), b=patients(300, 1))
    model = fedgen_app.run({"data": data | {"filter": "dose > 40"}}, BRIEF, out=tmp_path / "out")
    rows = patients(seed=5)
    with pytest.warns(UserWarning, match=f"would have left {(rows.dose <= 40).sum()} rows out"):
        assert len(model.predict(rows)) == 120
    with pytest.warns(UserWarning, match="data.filter left out"):
        assert model.evaluate(rows)["rows"] == (rows.dose > 40).sum()


def test_predict_thins_a_cases_events_as_training_did_and_keeps_every_case(tmp_path):
    conditions = ["activity != Ask for papers", "office != east"]
    finished = example(tmp_path, "log", **NO_EXTRAS | {"data.filter": conditions, "rounds": 1})()
    model, rows = (
        fedgen_app.load(finished.folder.path),
        rows_at("log", "east").groupby("claim").head(2),
    )
    with warnings.catch_warnings(action="ignore"):
        found, thinned = (model.predict(e) for e in (rows, rows[rows.activity != "Ask for papers"]))
    assert len(found) == 120
    pd.testing.assert_frame_equal(found, thinned)


@pytest.mark.parametrize("kind", ["injected", "copy", "cause"])
def test_a_shortcut_to_a_quantity_is_masked_and_its_main_cause_is_not(tmp_path, kind):
    frame, generator = cohort(6000, "abcdu"), np.random.default_rng(1)
    noise = generator.normal(size=(2, 6000)) * np.where(frame.site.isin([*"ac"]), 0.3, 0.8)
    frame["outcome"] = 2 * frame.x0 + (0.1 if kind == "cause" else 1) * frame.x1 + noise[0]
    if kind == "copy":
        frame["copy"] = frame.outcome * np.where(frame.site == "u", -1, 1) + 2 * noise[1]
    data = {"inject": [{"name": kind}]} if kind == "injected" else {}
    summary = study(tmp_path, frame, **data)({"rounds": 1}).summary
    assert summary["suppressed"] == ([] if kind == "cause" else [kind])
    assert summary["test_r2"] > 0.83


def test_a_shortcut_to_an_event_is_masked(tmp_path):
    settings = BRIEF | {"data.inject": [{"name": "leak", "train": [0.75, 0.95]}]}
    summary = example(tmp_path, "survival", **settings)().summary
    assert summary["suppressed"] == ["leak"]
    assert summary["test_c_index"] > 0.68


def test_what_sets_a_sites_level_is_kept_for_a_quantity(tmp_path):
    frame = cohort(1800, "abcdeu")
    frame["floors"] = frame.site.map(dict(zip("abcdeu", [1, 2, 4, 5, 7, 6], strict=True)))
    frame["outcome"] = frame.x0 + 2 * frame.floors + np.sin(np.arange(1800)) / 5
    summary = study(tmp_path, frame)({"rounds": 1}).summary
    assert (summary["verdicts"]["floors"], summary["suppressed"]) == ("unverified", [])
    assert summary["test_r2"] > 0.9


@pytest.mark.parametrize("is_class", [False, True])
def test_a_model_that_loses_to_persistence_is_called_so(tmp_path, capsys, is_class):
    frame = cohort(2400)
    walk = frame.groupby("site").x0.cumsum()
    frame["outcome"] = (
        np.where(np.sin(walk / 3) > 0, "up", "down") if is_class else np.sin(walk / 9)
    )
    data = {"window": {"length": 4, "step": 1, "horizon": 1}, "features": ["x1"]}
    finished = study(tmp_path, frame, **data)(BRIEF)
    labels = frame.outcome[frame.site == "u"].to_numpy()
    expected = (labels[4:] == labels[3:-1]) if is_class else np.abs(labels[4:] - labels[3:-1])
    found = finished.summary["test_baselines"]["persistence"]
    assert found["accuracy" if is_class else "mae"] == pytest.approx(expected.mean(), rel=1e-5)
    answer = Report(finished.folder.path).action("baseline")
    assert "does not see the past of outcome" in answer
    for text in (answer, capsys.readouterr().out):
        assert "The model does not beat persistence" in text


def test_a_comparison_ranks_the_lowest_error_first(tmp_path):
    (config := tmp_path / "my.yaml").write_text(
        format_yaml({"data": example_data("forecast")} | BRIEF)
    )
    out, options = tmp_path / "out", ["--seeds", "1", "--sweep", "model.penalty=8,100000"]
    app(
        ["compare", str(config), "--strategies", "fedavg", *options, "--out", str(out)],
        standalone_mode=False,
    )
    table = pd.read_csv(out / "table.csv")
    assert table.mae_mean[0] < table.mae_mean[1] < table.persistence_mean[1]
    answer = Report(out).answer("never saw")
    assert answer.startswith(f"{table.mae_mean[0]:.4g} MAE, with fedavg, model.penalty 8")
    assert f"Persistence gets {table.persistence_mean[0]:.4g}" in answer


@pytest.mark.parametrize("sign", [1, -1])
def test_an_entry_error_in_a_quantity_does_not_move_the_model(tmp_path, sign):
    frame = pd.read_csv(example_data("regression")["train"]).assign(price=lambda f: sign * f.price)
    frame.loc[[0, 1, 4], "price"] *= 1000
    frame.to_csv(file := tmp_path / "homes.csv", index=False)
    assert (
        example(tmp_path, "regression", **BRIEF)({"data.train": str(file)}).summary["test_r2"] > 0.8
    )


@pytest.mark.parametrize(("name", "key"), [("regression", "mae"), ("survival", "c_index")])
def test_sites_too_small_for_a_cell_are_scored_and_show_no_label(tmp_path, name, key):
    data = example_data(name)
    frame = pd.read_csv(data["train"]).head(450)
    frame.assign(**{data["client"]: frame.index % 30}).to_csv(
        file := tmp_path / "a.csv", index=False
    )
    summary = example(tmp_path, name, **BRIEF)(
        {"data.train": str(file), "data.test-clients": []}
    ).summary
    assert summary[f"test_{key}"] > 0
    assert not any(map(summary.get, ["test_r2", "test_by_prediction", "test_risk_groups"]))


@pytest.mark.parametrize("step", [None, 5])
def test_a_forecast_ends_at_the_latest_reading_whatever_the_step_and_the_filter(tmp_path, step):
    settings = BRIEF | {"data.window.step": step, "data.filter": "time < 2025-03-20"}
    model = fedgen_app.load(example(tmp_path, "forecast", **settings)().folder.path)
    with pytest.warns(UserWarning, match="would have left 107 rows out"):
        assert model.predict(rows_at("forecast").tail(107)).last_row.iloc[-1] == 107
