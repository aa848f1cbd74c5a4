import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets import plan
from fedgen_app.engines.launch import launch
from fedgen_app.inference.csv_text import write_csv
from fedgen_app.models.state import CLOSED
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.request import RunRequest
from tests.support import FEDGEN, PROJECT
from tests.tables import patients, three_sites, write_sites

NEW = patients(60, seed=7)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its training files are gone, and its mask for `cost` is closed."""
    folder = tmp_path_factory.mktemp("trained")
    data = three_sites(folder / "sites")
    halved = patients(seed=1).eval("dose = dose / 2").rename(columns={"dose": "half"})
    write_sites(folder / "sites", new=NEW, b=halved)
    data["test-clients"] = "new"
    data["sites"] = {"b": {"rename": {"half": "dose"}, "factors": {"dose": 2}}}
    config = {"data": data, "threshold": "f1", "training": {"steps": 8}, "fedgen": {"alpha": 0}}
    config["fedgen"]["trust"] = ["dose", "ward"]  # which settle the label
    trained = fedgen_app.run(config, out=folder / "out")
    shutil.rmtree(folder / "sites")
    return trained


@pytest.fixture(scope="module")
def masked(model, tmp_path_factory):
    saved = SavedModel.read(model.folder / "model.safetensors")
    file = tmp_path_factory.mktemp("masked") / "m"
    is_closed = np.isin(model.features, ["cost", "smoker"])
    masks = np.where(is_closed, np.float32(CLOSED), saved.state.masks)
    replace(saved, state=replace(saved.state, masks=masks)).write(file)
    return fedgen_app.load(file)


def test_a_fresh_process_predicts_what_the_run_scored(model, tmp_path):
    rows, file = NEW.drop(columns="outcome").iloc[:, ::-1], tmp_path / "f.csv"
    rows.to_csv(file, sep=";", decimal=",", index=False)
    command = [FEDGEN, "predict", model.folder, file]
    result = subprocess.run(command, capture_output=True, check=True)
    predictions = pd.read_csv(io.BytesIO(result.stdout))
    assert list(predictions) == ["patient_id", "prediction", "probability_ill", "probability_well"]
    assert result.stderr == b""
    assert predictions["patient_id"].tolist() == NEW["patient_id"].tolist()
    accuracy = (predictions["prediction"] == NEW["outcome"]).mean()
    assert accuracy == model.summary["test_accuracy"] > 0.85
    expected = model.predict(NEW)["probability_ill"]
    np.testing.assert_allclose(predictions["probability_ill"], expected, rtol=1e-6)


def test_evaluate_gives_the_runs_metrics(model, tmp_path, capsys):
    NEW.to_parquet(file := tmp_path / "f.parquet")
    app(["evaluate", str(model.folder), str(file), "--json"], standalone_mode=False)
    scores = json.loads(capsys.readouterr().out)
    assert scores == model.evaluate(NEW)
    assert scores == {key: model.summary.get(f"test_{key}") for key in scores} | {"drift": {}}
    sick = NEW.replace({"outcome": {"ill": "sick"}})
    with pytest.raises(FedGenError, match=r"--set 'data\.recode\.outcome={sick: ill}'"):
        model.evaluate(sick)
    assert model.evaluate(sick, overrides={"data.recode.outcome": {"sick": "ill"}}) == scores
    with pytest.warns(UserWarning, match="count as errors: 'sick'"):
        model.evaluate(pd.concat([NEW, sick[:9]]))


def test_a_row_predicts_the_same_alone_and_keeps_its_index(model):
    together = model.predict(NEW)
    alone = pd.concat([model.predict(NEW.loc[[index]]) for index in (1, 5, 40)])
    pd.testing.assert_frame_equal(alone, together.loc[[1, 5, 40]], rtol=1e-5)


def test_a_frames_types_change_nothing(model):
    typed = NEW.convert_dtypes().assign(
        seen=pd.to_datetime(NEW["seen"]),
        smoker=NEW["smoker"] == "yes",
        ward=NEW["ward"].astype("category"),
        dose=[str(value) if index % 2 else value for index, value in enumerate(NEW["dose"])],
    )
    np.testing.assert_array_equal(model.encode(typed), model.encode(NEW))


def test_a_sites_names_and_units_apply_by_client(model, tmp_path):
    theirs = NEW.assign(half=NEW["dose"] / 2).drop(columns="dose")
    np.testing.assert_array_equal(model.encode(theirs, client="b"), model.encode(NEW))
    write_sites(tmp_path / "b", rows=theirs)
    np.testing.assert_array_equal(model.encode(tmp_path / "b/rows.csv"), model.encode(NEW))
    with pytest.raises(FedGenError, match="lacks 'dose'"):
        model.predict(theirs)
    with pytest.raises(FedGenError, match="no client 'z'"):
        model.predict(theirs, client="z")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"ward": "new"}, "'ward' has 'new', where training has"),
        ({"dose": NEW["dose"] * 9}, "'dose' is 431.2 ± 79.4, against 50"),
        ({"dose": None}, "'dose' is empty"),
    ],
)
def test_surprising_values_get_an_answer_only_once_they_are_allowed(model, change, problem):
    with pytest.raises(FedGenError, match=problem):
        model.predict(NEW.assign(**change))
    predictions = model.predict(NEW.assign(**change), overrides={"data.allow-shift": [*change]})
    assert predictions.filter(like="probability").sum(axis=1).tolist() == pytest.approx([1] * 60)


def test_a_column_that_may_be_absent_is_not_missed_in_silence(tmp_path):
    data = write_sites(tmp_path / "sites", a=patients(), b=patients(seed=1).drop(columns="dose"))
    model = fedgen_app.run({"data": data, "rounds": 1}, out=tmp_path / "out")
    with pytest.warns(UserWarning, match="'dose' is absent"):
        model.predict(NEW.rename(columns={"dose": "amount"}))


def test_data_in_the_models_place_is_called_so(tmp_path):
    write_sites(tmp_path, rows=NEW)
    with pytest.raises(FedGenError, match=r"is data\. Name the run's folder first"):
        fedgen_app.load(tmp_path / "rows.csv")


def test_a_masked_column_may_be_absent_or_unreadable(masked):
    assert masked.suppressed == ["cost", "smoker"]
    for rows in (NEW.drop(columns=masked.suppressed), NEW.assign(cost="unknown")):
        pd.testing.assert_frame_equal(masked.predict(rows), masked.predict(NEW))


def test_reading_can_be_set_for_one_file(model):
    row = NEW[:1].assign(seen="02/03/2022")
    with pytest.raises(FedGenError, match="date-order"):
        model.predict(row)
    expected = model.encode(row.assign(seen="2022-03-02"))
    np.testing.assert_array_equal(model.encode(row, overrides={"data.date-order": "dmy"}), expected)
    with pytest.raises(FedGenError, match="only data settings"):
        model.predict(row, overrides={"rounds": 1})
    with pytest.raises(FedGenError, match=r"data\.image is fixed by training"):
        model.predict(row, overrides={"data.image.size": 8})


def test_windows_run_to_the_end_of_a_file_without_labels(tmp_path):
    frame = pd.DataFrame({"t": range(300), "level": np.sin(np.arange(300) / 3)})
    data = write_sites(tmp_path / "sites", a=frame) | {"label": "level > 0", "time": "t"}
    data["window"] = {"length": 6, "step": 2, "horizon": 2}
    config = {"data": data, "strategy": "fedavg", "training": {"steps": 15}}
    model = fedgen_app.run(config, out=tmp_path / "out")
    predictions = model.predict(frame[:60])
    ends = predictions[["t", "first_row", "last_row"]].iloc[[0, -1]]
    assert ends.to_numpy().tolist() == [["5", 1, 6], ["59", 55, 60]]
    assert (predictions["prediction"] == (frame["level"][7:63:2] > 0).to_numpy()).mean() > 0.9
    with pytest.raises(FedGenError, match=r"no window to use\. It needs 6 rows"):
        model.predict(frame[:5])


def test_a_model_in_format_1_predicts_from_a_table_of_readings():
    stored = fedgen_app.load(PROJECT / "tests/results/format-1")
    frame = pd.DataFrame(
        {name: "type-1" if "injected" in name else np.sin(range(200)) for name in stored.features}
    )
    assert stored.predict(frame)["last_row"].tolist() == [100, 150, 200]


def test_a_spreadsheet_takes_no_text_for_a_formula():
    stream = io.StringIO()
    cells = ["=1+1", "@x", "-ve", "+1+cmd", "-1", "+", 'a,"b']
    write_csv({"=a": np.array(cells, dtype=object)}, stream)
    expected = ["'=a", "'=1+1", "'@x", "'-ve", "'+1+cmd", "-1", "+", '"a,""b"', ""]
    assert stream.getvalue().split("\n") == expected


def test_onnx_gives_the_same_probabilities_with_the_masks(masked, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    file = masked.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(file)
    [probabilities] = session.run(["probabilities"], {"inputs": masked.encode(NEW)})
    np.testing.assert_allclose(
        probabilities, masked.predict(NEW).filter(like="probability"), atol=1e-5
    )
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["fedgen"])
    assert metadata["schema"]["classes"] == masked.classes
    assert str(PROJECT).encode() not in file.read_bytes()


@pytest.mark.parametrize("network", ["cnn", "gru"])
def test_sequence_networks_export(run, network):
    pytest.importorskip("onnxruntime")
    finished = run({"model": network, "rounds": 1, "training.steps": 1, "data.window.length": 10})
    assert fedgen_app.load(finished.folder.path).export().stat().st_size > 1000


def test_an_export_that_disagrees_or_lacks_its_extra_writes_nothing(model, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("onnxruntime.InferenceSession.run", lambda *_: [np.zeros(1)])
    with pytest.raises(FedGenError, match="differ from PyTorch's"):
        model.export(tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(FedGenError, match=r"pip install '\.\[onnx\]'"):
        model.export(tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(FedGenError, match="holds no model"):
        fedgen_app.load(tmp_path)


def test_a_run_with_the_pandas_index_as_a_feature_resumes_and_predicts(tmp_path, monkeypatch):
    for seed in (0, 1):
        patients(seed=seed).query("dose > 45").to_parquet(tmp_path / f"{seed}.parquet")
    data = {"train": str(tmp_path / "*.parquet"), "label": "outcome"}
    with monkeypatch.context() as patched:
        patched.setattr(plan, "is_pandas_index", lambda name: False)
        old = fedgen_app.run({"data": data, "strategy": "fedavg", "rounds": 2}, out=tmp_path / "o")
    weights = old.summary["weights_sha256"]
    (old.folder / "summary.json").unlink()
    launch(RunRequest.resumed(old.folder))
    resumed = fedgen_app.load(old.folder)
    assert "__index_level_0__" in resumed.features
    assert resumed.summary["weights_sha256"] == weights
    assert resumed.evaluate(tmp_path / "0.parquet") == old.evaluate(tmp_path / "0.parquet")


def test_a_labels_name_may_look_like_a_comparison(tmp_path):
    data = write_sites(tmp_path, a=patients().rename(columns={"outcome": "income_>50K"}))
    config = {"data": data | {"label": "income_>50K"}, "strategy": "fedavg", "rounds": 1}
    model = fedgen_app.run(config, out=tmp_path / "out")
    assert set(model.predict(NEW.drop(columns="outcome"))["prediction"]) <= {"ill", "well"}
