"""A run with a leak gives both scores, and predicts without the leak where that is missing."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.queries.records import ROUND
from fedgen_app.server.request import RunRequest
from tests.audit.synthetic import Study
from tests.fleet import DEFAULT_MODEL
from tests.report.reading import Report
from tests.support import Finished, execute, tapped_grid

LEAK = "days: until death"
QUICK = {"rounds": 3, "evaluation.folds": 0, "evaluation.local-models": False}


def leaky(folder, **data):
    study = Study(1600)
    study.frame[LEAK] = np.where(study.label, 3, 200) + study.generator.integers(20, size=1600)
    rows = study.frame[study.site == 3].drop(columns="site")
    return study.config(folder, {"test-clients": ["3"], **data}), rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leak")
    config, rows = leaky(folder)
    dropped = fedgen_app.run(config, QUICK | {"fedgen.drop": [LEAK]}, out=folder / "dropped")
    return config, rows, fedgen_app.run(config, QUICK, out=folder / "run"), dropped


def test_the_second_score_is_that_of_a_run_without_the_column(trained):
    _, _, model, dropped = trained
    without = model.summary["without_leaks"]
    assert (model.summary["verdicts"][LEAK], without["features"]) == ("leak", [LEAK])
    assert without["test_auc"] == dropped.summary["test_auc"] < 0.95 < model.summary["test_auc"]
    assert dropped.summary["without_leaks"] is None
    headline = Report(model.folder).answer("How good")
    assert f"{without['test_auc']:.3f} AUC without {LEAK}" in headline


def test_each_line_of_config_that_it_prints_settles_the_question(trained, tmp_path, capsys):
    config = trained[0]
    fedgen_app.run(config, QUICK | {"fedgen.drop": "d"}, out=tmp_path / "first")
    output = capsys.readouterr().out
    assert re.search(rf"AUC at unseen sites: .*\nAUC without {LEAK}: 0\.", output)
    for number, line in enumerate(lines := re.findall(r"  (fedgen\.\w+: .*)", output)):
        assert line in Report(tmp_path / "first").action("away")
        (file := tmp_path / f"{number}.yaml").write_text(f"{format_yaml(config)}{line}\n")
        summary = fedgen_app.run(file, QUICK, out=tmp_path / str(number)).summary
        assert summary["without_leaks"] is None
        assert summary["suppressed"] == (["d", LEAK] if "drop" in line else [])
    assert len(lines) == 2


@pytest.mark.parametrize("change", ["absent", "empty", "one row", "one code"])
def test_without_the_column_the_other_model_predicts_and_says_so(trained, tmp_path, change):
    _, rows, model, dropped = trained
    rows = rows.drop(columns=LEAK) if change == "absent" else rows.assign(**{LEAK: np.nan})
    rows = rows.assign(**{LEAK: 205}) if change == "one code" else rows
    rows = rows[:1] if change == "one row" else rows
    copy = fedgen_app.load(shutil.copy(model.folder / "model.safetensors", tmp_path))
    with pytest.warns(UserWarning, match=f"the model without '{LEAK}' is used"):
        predicted, scores = copy.predict(rows), copy.evaluate(rows)
    pd.testing.assert_frame_equal(predicted, dropped.predict(rows))
    assert scores == dropped.evaluate(rows)
    with pytest.raises(FedGenError, match="without-leaks"), pytest.warns(UserWarning, match=LEAK):
        model.encode(rows)


def test_a_row_gets_the_same_prediction_among_rows_that_have_the_column(trained):
    _, rows, model, dropped = trained
    lacks = np.arange(len(rows)) % 5 < 3
    with pytest.warns(UserWarning, match="For 240 rows with no"):
        predicted = model.predict(rows.assign(**{LEAK: rows[LEAK].mask(lacks)}))
    pd.testing.assert_frame_equal(predicted[lacks], dropped.predict(rows)[lacks], atol=1e-6)
    pd.testing.assert_frame_equal(predicted[~lacks], model.predict(rows)[~lacks], atol=1e-6)


def test_if_the_other_columns_predict_nothing_it_stops_and_asks(tmp_path):
    study = Study(3000)
    study.frame[["a", "b", "c", "d"]] = study.noise(4)
    study.frame["y"] = study.frame["a"] + study.frame["b"]
    model = fedgen_app.run(study.config(tmp_path), {"rounds": 1}, out=tmp_path / "run")
    assert "no better than the baseline" in Report(model.folder).action("away")
    with pytest.raises(FedGenError, match=r"for 'b', which.*no better than the baseline"):
        model.predict(study.frame.drop(columns="b"))
    assert (
        len(fedgen_app.load(model.folder / "without-leaks").predict(study.frame[["c", "d"]]))
        == 3000
    )


def test_a_run_that_stops_in_the_second_training_resumes_to_the_same_models(trained, tmp_path):
    config, _, whole, _ = trained
    seen = []

    def interrupt(job, client, outcome):
        if job.message_type == "train" and client == "0":
            seen.append(job.content[ROUND][ROUND])
            if seen == [1, 2, 3, 1, 2]:
                raise KeyboardInterrupt

    request = RunRequest.fresh(load_settings(config, QUICK), tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        execute(request, tapped_grid(interrupt))
    resumed = execute(RunRequest.resumed(tmp_path / "run"), tapped_grid(interrupt))
    assert seen == [1, 2, 3, 1, 2, 2, 3]
    assert resumed.summary["without_leaks"] == whole.summary["without_leaks"]
    assert resumed.sha256 == Finished(whole.folder).sha256


@pytest.mark.parametrize("strategy", ["fedgen", "lgfl"])
def test_real_nodes_train_both_models_under_secure_aggregation(clinics, strategy):
    for file in clinics.files.values():
        rows = pd.read_csv(file)
        rows.assign(ward=rows["outcome"] + " ward").to_csv(file, index=False)
    settings = DEFAULT_MODEL | {"evaluation.reduced-models": True, "strategy": strategy}
    run = execute(clinics.deployed(settings), clinics.fleet())
    assert run.summary["privacy"]["secure_aggregation"]
    assert run.summary["without_leaks"]["features"] == ["ward"]
    assert 0.6 < run.summary["without_leaks"]["test_auc"] < run.summary["test_auc"]


def test_an_open_case_is_not_cleared_because_another_row_has_the_column(tmp_path):
    study = Study(1600)
    rows = study.frame.assign(died=np.where(study.label, 5 + study.noise(), np.nan))
    model = fedgen_app.run(study.config(tmp_path, died=rows["died"]), QUICK, out=tmp_path / "run")
    open_cases, closed = rows[study.label == 0][:5], rows[study.label == 1][:1]
    adapted = model.adapt(rows.drop(columns="y"), tmp_path / "adapted")
    mixed = pd.concat([open_cases, closed])
    with pytest.warns(UserWarning, match="gave the answer away"):
        alone, beside, after = (
            model.predict(open_cases),
            model.predict(mixed),
            adapted.predict(mixed),
        )
    pd.testing.assert_frame_equal(after, beside)
    pd.testing.assert_frame_equal(beside[:5], alone, atol=1e-6)
    assert adapted.summary["adaptation"]["features"]["died"]["relation"] == "leak"
    sicker = pd.concat([rows, *[rows[study.label == 1]] * 3])
    with pytest.warns(UserWarning, match="gave the answer away"):
        fitted = model.adapt(sicker, tmp_path / "fitted").predict(open_cases)
    assert (fitted["probability_1"] > alone["probability_1"] + 0.05).all()
