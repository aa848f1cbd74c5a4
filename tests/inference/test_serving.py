"""A model serves raw columns in onnxruntime alone, and stands in for a scikit-learn estimator."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV, CalibrationDisplay
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance
from sklearn.utils.validation import check_is_fitted
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.inference.export import export_onnx
from fedgen_app.inference.onnx_columns import encoding
from fedgen_app.results.adaptation import Adaptation
from fedgen_app.results.saved_model import SavedModel
from tests.support import NO_EXTRAS, PROJECT, blocks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

QUICK = NO_EXTRAS | {"rounds": 1, "device": "cpu"}
TASKS = PROJECT / "examples/tasks"
LEAK, WARDS = "days left", ["Süd", "a+b (old)", "None", "1.5"]


def clinic(rows, seed):
    """Return rows with a column of every type, some under names that a graph might use itself."""
    generator = np.random.default_rng(seed)
    normal, choice = (lambda: generator.normal(size=rows)), (lambda of: generator.choice(of, rows))
    dose, ward, level = normal(), choice(WARDS), (5 + normal()).round(2).astype(str)
    outcome = dose + (ward == "Süd") + normal() > 0.8
    times = pd.to_timedelta(generator.integers(0, 900 * 24, rows), "h") + pd.Timestamp("2022-01-01")
    is_rare = np.arange(rows) % 13 == 5
    columns = {
        "site": choice(["north", "south", "east"]),
        "dose": (50 + 10 * dose).round(2),
        "prediction": np.where(is_rare, -999, (7 + normal()).round(2)),
        "_0": np.where(is_rare, 77.5, np.exp(3 * normal()).round(4)),
        "ward": ward,
        "grade": choice(["low", "2", "3", "high"]),
        "smoker": choice(["yes", "no"]),
        "seen": times.strftime("%Y-%m-%d %H:%M"),
        "level": np.where(is_rare, "haemolysed", level),
        "weight": [f"{each:.1f} kg" for each in 70 + 9 * normal()],
        "share": [f"{each:.1f}%" for each in 45 + 9 * normal()],
        "genes": [str([first, second]) for first, second in np.c_[normal(), normal()].tolist()],
        "note": choice(["seen at home", "came in alone"]),
        LEAK: np.where(outcome, 3, 200) + generator.integers(20, size=rows),
        "outcome": np.where(outcome, 10, 9),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("clinic"), clinic(900, seed=0)
    rows.loc[rows["site"] == "east", "dose"] /= 10
    rows.to_csv(folder / "rows.csv", index=False)
    east = {"factors": {"dose": 10}, "recode": {"ward": {"S": "Süd"}}}
    west = {"rename": {"Dosis": "dose"}, "factors": {"dose": 2}, "offsets": {"dose": -30}}
    west |= {"recode": {"prediction": {"0": None, "1": "7.5"}}, "fill-down": ["ward"]}
    data = {"train": str(folder / "rows.csv"), "client": "site", "label": "outcome"}
    data |= {"types": {"_0": "log", "grade": "number", "genes": "vector", "note": "text"}}
    data |= {"recode": {"grade": {"low": 1, "high": 4}}, "missing": {"_0": [77.5], "ward": ["tbd"]}}
    data |= {"sites": {"east": east}, "text": {"buckets": 8}}
    settings = {"evaluation.reduced-models": True, "threshold": 0.3, "fedgen.drop": ["note"]}
    trained = fedgen_app.run({"data": data}, QUICK | settings, out=folder / "run")
    saved = SavedModel.read(file := trained.folder / "model.safetensors")
    sites = saved.data.sites | {"west": type(saved.data.sites["east"]).model_validate(west)}
    data = saved.data.model_copy(update={"sites": sites, "allow_shift": trained.features})
    replace(saved, data=data, clients=[*saved.clients, "west"]).write(file)
    return fedgen_app.load(trained.folder)


@pytest.fixture(scope="module")
def session(model):
    app(["export", str(model.folder), "--raw-columns"], standalone_mode=False)
    return onnxruntime.InferenceSession(model.folder / "model.onnx")


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    data = {"train": str(TASKS / "homes.csv"), "client": "town", "label": "price"}
    folder = tmp_path_factory.mktemp("homes") / "runs/homes"
    return fedgen_app.run({"data": data}, QUICK, out=folder)


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    data = {"train": str(TASKS / "patients.csv"), "client": "hospital", "duration": "days"}
    config = {"data": data | {"label": "status == dead"}, "model": "linear"}
    return fedgen_app.run(config, QUICK, out=tmp_path_factory.mktemp("patients") / "run")


def untidy():
    """Return new rows as text, with empty cells, unseen values and other spellings."""
    rows, generator = clinic(300, seed=1).astype(str), np.random.default_rng(2)
    odd = {
        "site": ["EAST ", "elsewhere"],
        "dose": ["134.5", "-9999"],
        "ward": [" SU\u0308D", "A+B  (OLD)", "aab old", "01,50", "n/a", "TBD", "s", "never seen"],
        "grade": ["LOW ", "2.0"],
        "smoker": ["TRUE", " n", "1.0", "perhaps", "-"],
        "seen": [
            "2023-05-01",
            "2040-01-01T10:00:00+02:00",
            "31.12.2022",
            "2023-02-30",
            "1900-01-01",
            "unknown",
        ],
        "level": ["Haemolysed", "clotted", "<4.5", "5,25", "none"],
        "weight": ["80", "71.5KG"],
        "share": ["7 %"],
    }
    for name in rows.columns.drop("outcome"):
        cells = 3 * [*odd.get(name, []), *[""] * 5 * (name != "site")]
        rows.loc[generator.choice(len(rows), len(cells), replace=False), name] = cells
    return rows


def served(session, rows):
    feeds = {}
    for column in session.get_inputs():
        cells = rows[column.name].astype(object).fillna("")
        if column.type == "tensor(string)":
            feeds[column.name] = cells.to_numpy()
        elif len(column.shape) == 2:
            feeds[column.name] = np.reshape([json.loads(e or "[NaN, NaN]") for e in cells], (-1, 2))
        else:
            feeds[column.name] = pd.to_numeric(cells).to_numpy(float)
    return session.run(None, feeds)


def assert_serves_the_file(session, model, rows, folder, client=None):
    rows.to_csv(folder / "new.csv", index=False)
    expected = model.predict(folder / "new.csv", client)
    probabilities, classes = served(session, rows)
    np.testing.assert_allclose(probabilities, expected.filter(like="probability_"), atol=1e-5)
    assert classes.tolist() == expected["prediction"].astype(str).tolist()
    return probabilities, classes


def test_each_column_that_is_not_masked_is_an_input_under_its_own_name(session, model):
    strings = ["site", "ward", "grade", "smoker", "seen", "level", "weight", "share"]
    assert {each.name: (each.type, each.shape) for each in session.get_inputs()} == {
        **dict.fromkeys(strings, ("tensor(string)", ["rows"])),
        **dict.fromkeys(["dose", "prediction", "_0", LEAK], ("tensor(double)", ["rows"])),
        "genes": ("tensor(double)", ["rows", 2]),
    }
    assert [each.name for each in session.get_outputs()] == ["probabilities", "prediction_"]
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["fedgen"])
    assert metadata["columns"] == model.classes
    assert str(PROJECT).encode() not in (model.folder / "model.onnx").read_bytes()


def test_an_untidy_file_gets_the_predictions_of_predict(session, model, tmp_path):
    rows = untidy()
    rows.loc[::3, LEAK] = ""
    assert model.summary["without_leaks"]["features"] == [LEAK]
    probabilities, classes = assert_serves_the_file(session, model, rows, tmp_path)
    assert (classes != np.array(model.classes)[probabilities.argmax(axis=1)]).any()  # the threshold
    assert served(session, rows[:0])[0].shape == (0, 2)
    for row in (0, 1):
        np.testing.assert_allclose(served(session, rows[row:][:1])[0][0], probabilities[row], 1e-4)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("seen", "01/02/2023"),
        ("weight", "150 lb"),
        ("share", "45"),
        ("level", "1,234"),
        ("grade", "medium"),
    ],
)
def test_a_cell_that_it_might_misread_stops_the_run_and_names_the_column(session, name, cell):
    with pytest.raises(Exception, match=f"A cell of '{name}' is no"):
        served(session, clinic(3, seed=1).assign(**{name: cell}))


def test_an_adapted_model_takes_a_clients_names_units_and_codes(model, tmp_path):
    saved = SavedModel.read(model.folder / "model.safetensors")
    table = [[0, 0.3 * index] for index in range(1 + len(WARDS))]
    adapted = saved.reduced(saved.without_leaks)
    adapted = replace(adapted, adaptation=Adaptation(300, {}, {"ward": table}, 0.9), threshold=None)
    adapted.schema.task.decision_weights = [1.0, 4.0]
    adapted.write(tmp_path / "model.safetensors")
    adapted = fedgen_app.load(tmp_path)
    session = onnxruntime.InferenceSession(adapted.export(client="west", raw_columns=True))
    rows = untidy().drop(columns=["site", "note", LEAK]).rename(columns={"dose": "Dosis"})
    rows.loc[:5, "prediction"] = ["0", "1", "1.0"] * 2
    assert_serves_the_file(session, adapted, rows, tmp_path, "west")


def test_survival_gives_the_columns_of_predict(patients, tmp_path):
    rows = pd.read_csv(TASKS / "patients.csv")[:200]
    rows.loc[:3, "age"], rows.loc[2:5, "stage"] = np.nan, [None, "V", " ii", "IV"]
    session = onnxruntime.InferenceSession(patients.export(tmp_path / "m.onnx", raw_columns=True))
    columns = json.loads(session.get_modelmeta().custom_metadata_map["fedgen"])["columns"]
    np.testing.assert_allclose(served(session, rows)[0], patients.predict(rows)[columns], 1e-4)


def test_the_pages_examples_run_and_the_first_needs_no_fedgen(homes, monkeypatch, capsys):
    monkeypatch.chdir(folder := homes.folder.parents[1])
    (folder / "examples").symlink_to(PROJECT / "examples")
    command = blocks("docs/serving.md", "sh")[0].splitlines()[-1]
    app(command.split()[1:], standalone_mode=False)
    alone, with_sklearn = blocks("docs/serving.md", "python")
    program = f"{alone}\nimport sys; assert not {{'torch', 'fedgen_app'}} & {{*sys.modules}}"
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    exec(alone, names := {})
    expected = homes.predict(pd.DataFrame(names["columns"]))[["prediction", "lower", "upper"]]
    np.testing.assert_allclose(names["predictions"], expected, rtol=1e-5)
    exec(with_sklearn, {})
    assert "'area'" in capsys.readouterr().out


def test_columns_that_it_cannot_match_are_refused_by_name(model, default_run, tmp_path):
    saved = SavedModel.read(model.folder / "model.safetensors")
    unmasked = replace(saved.state, masks=None)
    zoned = saved.data.model_copy(update={"time_zone": "Europe/Berlin"})
    named = r"'note' \(free text\); 'seen' \(dates in a time zone\)"
    with pytest.raises(FedGenError, match=f"{named}.*data.ignore"):
        export_onnx(replace(saved, state=unmasked, data=zoned), tmp_path / "m.onnx", True)
    windows = fedgen_app.load(default_run.folder.path)
    with pytest.raises(FedGenError, match=r"'ax', .* \(windows of readings\).*Model.encode\.$"):
        windows.export(tmp_path / "m.onnx", raw_columns=True)
    with pytest.raises(FedGenError, match="one for each window"):
        windows.as_estimator()
    assert list(tmp_path.iterdir()) == []


def test_a_graph_that_encodes_a_column_otherwise_is_not_written(homes, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "LINEAR_UP_TO", 5)
    with pytest.raises(FedGenError, match="cannot read 'age', 'area' as predict does"):
        homes.export(tmp_path / "m.onnx", raw_columns=True)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def labelled():
    rows = clinic(150, seed=3).assign(site="north")
    return rows.drop(columns=["outcome", LEAK]), rows["outcome"]


def test_the_classifier_is_fitted_and_scores_as_the_model_does(model, labelled):
    (rows, labels), estimator = labelled, model.as_estimator()
    check_is_fitted(estimator)
    assert is_classifier(estimator)
    assert estimator.classes_.tolist() == [9, 10]
    expected, scores = model.predict(rows), model.evaluate(rows.assign(outcome=labels))
    for each in (estimator, clone(estimator), pickle.loads(pickle.dumps(estimator))):
        assert np.array_equal(
            each.predict_proba(rows), expected[["probability_9", "probability_10"]]
        )
    assert estimator.score(rows, labels) == scores["accuracy"]
    auc = metrics.get_scorer("roc_auc")(estimator, rows, labels)
    assert auc == pytest.approx(scores["auc"], abs=0.005)
    for display in (metrics.RocCurveDisplay, metrics.ConfusionMatrixDisplay, CalibrationDisplay):
        display.from_estimator(estimator, rows, labels, ax=Figure().subplots())
    calibrated = CalibratedClassifierCV(FrozenEstimator(estimator), cv=2).fit(rows, labels)
    assert metrics.roc_auc_score(labels, calibrated.predict_proba(rows)[:, 1]) == auc


def test_a_leak_counts_when_it_is_held_constant_and_not_where_it_is_empty(model, labelled):
    rows, grid = labelled[0].assign(**{LEAK: 100.0}), {LEAK: [10.0, 210.0]}
    [[soon, late]] = partial_dependence(
        model.as_estimator(), rows, [LEAK], custom_values=grid
    ).average
    assert soon > 0.9 > 0.1 > late
    rows[LEAK] = np.resize([np.nan, 10, 210], len(rows))
    assert model.as_estimator().predict(rows).tolist() == model.predict(rows)["prediction"].tolist()


def test_the_regressor_takes_arrays_and_can_be_inspected(homes):
    rows, estimator = pd.read_csv(TASKS / "homes.csv")[:200], homes.as_estimator()
    array, prices = rows[estimator.feature_names_in_].to_numpy(), rows.pop("price")
    assert is_regressor(estimator)
    assert estimator.predict(array).tolist() == homes.predict(rows)["prediction"].tolist()
    assert estimator.score(array, prices) == pytest.approx(
        homes.evaluate(rows.assign(price=prices))["r2"], abs=1e-4
    )
    found = permutation_importance(estimator, rows, prices, n_repeats=1, random_state=0)
    importance = dict(zip(rows, found.importances_mean, strict=True))
    assert importance["area"] > importance["kind"] > importance["town"] == 0
    display = PartialDependenceDisplay.from_estimator(
        estimator, rows, ["area"], grid_resolution=4, ax=Figure().subplots()
    )
    assert (np.diff(display.pd_results[0].average) > 0).all()
    with pytest.raises(FedGenError, match="3 columns are those of feature_names_in_: age, area"):
        estimator.predict(array[:, :2])


def test_a_row_that_looks_like_a_total_still_gets_a_prediction(homes):
    rows = pd.DataFrame({"kind": ["flat"] * 4, "area": [40, 50, 60, 150], "age": [1, 2, 3, 6]})
    rows = rows.assign(kind=["flat", "flat", "flat", "total"]).iloc[[0, 3, 1, 2]]
    assert len(homes.predict(rows, overrides={"data.allow-shift": list(rows)})) == 3
    alone = [homes.as_estimator().predict(rows[at : at + 1])[0] for at in range(4)]
    np.testing.assert_allclose(homes.as_estimator().predict(rows), alone, rtol=1e-5)


def test_survival_predicts_the_risk_and_scores_by_the_c_index(patients):
    rows, estimator = pd.read_csv(TASKS / "patients.csv")[:300], patients.as_estimator()
    died, risks = rows["status"] == "dead", patients.predict(rows)["risk"]
    assert estimator.predict(rows).tolist() == risks.tolist()
    expected = concordance_index_censored(died, rows["days"], risks)[0]
    for labels in (Surv.from_arrays(died, rows["days"]), np.c_[rows["days"], died]):
        assert estimator.score(rows, labels) == pytest.approx(expected)
    with pytest.raises(FedGenError, match="y needs two columns"):
        estimator.score(rows, rows[["days", "status"]])
