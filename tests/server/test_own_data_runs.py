"""These tests make whole runs on a user's files."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.files import sheet_cache
from fedgen_app.datasets.rows import dataset as own_files
from fedgen_app.engines.launch import launch
from fedgen_app.node.simulated import SimulatedNode
from fedgen_app.server.request import RunRequest
from fedgen_app.training import batches
from tests.support import execute, tapped_grid
from tests.tables import Read, patients, three_sites, write_sites


@pytest.fixture
def train(tmp_path_factory):
    def run(data, nodes=1, **settings):
        config = {"data": data, "rounds": 3} | settings
        return fedgen_app.run(config, out=tmp_path_factory.mktemp("out"), nodes=nodes).summary

    return run


def rare_events(rows, seed):
    generator = np.random.default_rng(seed)
    faults = generator.random(rows) < 0.04
    x = generator.normal(size=rows) + 1.5 * faults
    return pd.DataFrame({"x": x, "outcome": np.where(faults, "fault", "ok")})


def test_hosting_and_memory_change_nothing(tmp_path, train, monkeypatch):
    data = three_sites(tmp_path)
    expected = train(data)["weights_sha256"]
    assert train(data, nodes=3)["weights_sha256"] == expected
    monkeypatch.setattr(SimulatedNode, "cache_size", 0)
    monkeypatch.setattr(batches, "NUMBERS_AT_ONCE", 1)
    assert train(data)["weights_sha256"] == expected


def test_each_file_is_parsed_once(tmp_path, train, monkeypatch):
    parsed, read = [], own_files.read_source
    for module in (own_files, sheet_cache):
        monkeypatch.setattr(
            module, "read_source", lambda *asked: parsed.append(Path(asked[0]).stem) or read(*asked)
        )
    train(three_sites(tmp_path), nodes=2)
    assert sorted(parsed) == ["a", "b", "c"]


def test_test_rows_decide_nothing(tmp_path, train):
    data = three_sites(tmp_path) | {"test-clients": "c"}
    settings = {"threshold": "f1", "training": {"class-weights": "balanced"}}
    honest = train(data, **settings)
    numbered = data | {"types": {"patient_id": "number"}, "allow-shift": "patient_id"}
    tested = Read(numbered).table("a", "test").columns["patient_id"]
    altered = patients()
    altered.loc[tested.astype(int), ["dose", "ward", "outcome"]] = [999.5, "new", "other"]
    write_sites(tmp_path, a=altered, c=patients(seed=2).assign(outcome="ill", dose=1.5, ward="z"))
    changed = train(data | {"allow-shift": ["dose", "ward"]}, **settings)
    keys = "weights_sha256", "threshold", "test_accuracy"
    assert [changed[key] == honest[key] for key in keys] == [True, True, False]


def test_no_message_holds_a_rare_value(tmp_path):
    # The hyphen keeps keyed hashes, which are in base 64, from spelling a name by chance.
    frame = patients().assign(name=[f"Quill-{number}" for number in range(120)])
    frame.loc[:1, ["ward", "outcome"]] = "Quill-Jones"
    settings = load_settings({"data": write_sites(tmp_path / "sites", a=frame), "rounds": 1})
    sent = []

    def note(job, client, outcome):
        sent.extend(str(dict(record)) for record in outcome.config_records.values())

    finished = execute(RunRequest.fresh(settings, tmp_path / "out"), tapped_grid(note))
    stored = b"".join(file.read_bytes() for file in finished.folder.path.iterdir())
    assert "smoker" in "".join(sent)
    assert "quill-" not in "".join(sent).lower()
    assert b"quill-" not in stored.lower()
    assert str(tmp_path).encode() not in finished.folder.model.read_bytes()


def test_class_weights_and_a_threshold_find_rare_events(tmp_path, train):
    frames = {name: rare_events(1500, seed) for seed, name in enumerate("abc")}
    data = write_sites(tmp_path, **frames) | {"test-clients": "c"}
    plain = train(data, strategy="fedavg")
    assert plain["test_accuracy"] > 0.94
    assert plain["test_balanced_accuracy"] < 0.65
    for remedy in (
        {"training": {"class-weights": "balanced"}},
        {"training": {"class-weights": {"FAULT": 25}}},
        {"threshold": "balanced-accuracy"},
        {"threshold": 0.04},
    ):
        summary = train(data, strategy="fedavg", **remedy)
        assert summary["test_balanced_accuracy"] > 0.72, remedy
        assert summary["positive_class"] == "fault"


def test_the_worst_client_is_named(tmp_path, train):
    data = three_sites(tmp_path)
    write_sites(tmp_path, d=patients(seed=3).replace({"outcome": {"ill": "well", "well": "ill"}}))
    summary = train(data | {"test-clients": ["c", "d"]}, rounds=10)
    accuracy = summary["clients"]["d"]["test_accuracy"]
    assert summary["worst_client"] == {"name": "d", "test_accuracy": accuracy}
    assert summary["test_rows"] == 240


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ({"label": "ward"}, {"threshold": "f1"}, "for two classes, and there are 3"),
        ({}, {"training": {"class-weights": {"il": 2}}}, "Did you mean 'ill'"),
        ({}, {"model": "gru"}, "has no sequences"),
    ],
)
def test_settings_that_do_not_fit_the_data_are_refused(tmp_path, train, data, settings, message):
    with pytest.raises(FedGenError, match=message):
        train(three_sites(tmp_path) | data, **settings)


def test_shortcuts_can_be_injected_into_any_data(tmp_path, train):
    shortcut = {"name": "tag", "train": [1.0], "test": 0.0}
    data = three_sites(tmp_path) | {"test-clients": "c", "inject": [shortcut]}
    assert train(data, strategy="fedavg", rounds=10)["test_accuracy"] < 0.4


def test_resuming_notices_changed_files(tmp_path):
    data = three_sites(tmp_path / "sites")
    first = fedgen_app.run({"data": data, "rounds": 2}, out=tmp_path / "out").summary
    launch(RunRequest.resumed(shutil.copytree(tmp_path / "out", tmp_path / "copy")))
    assert fedgen_app.load(tmp_path / "copy").summary["weights_sha256"] == first["weights_sha256"]
    write_sites(tmp_path / "sites", a=patients(seed=9))
    with pytest.raises(FedGenError, match="training data has changed"):
        launch(RunRequest.resumed(tmp_path / "out"))
