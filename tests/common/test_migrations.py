"""Open folders that release a97ce03 wrote. `expected.json` has its whole runs' probabilities."""

import json
import shutil

import numpy as np
import pytest

import fedgen_app
from fedgen_app.cli import app
from fedgen_app.client_app import app as client_app
from fedgen_app.common import migrations
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.protection import Protection
from fedgen_app.server.request import RunRequest
from fedgen_app.server.schema_agreement import connect
from fedgen_app.transport.local_grid import LocalGrid
from tests.support import PROJECT, execute

STORED = PROJECT / "tests/results/a97ce03"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


def assert_predicts_as_it_did(folder):
    model = fedgen_app.load(folder)
    for client, expected in EXPECTED[folder.name].items():
        found = model.predict(folder.parent / "rows.csv", None if client == "global" else client)
        np.testing.assert_allclose(found.probability_ill[::40], expected, atol=1e-5)
        assert found.id.iloc[0] == "R0000"  # the plan said in a sentence that this names the rows


def test_a_finished_run_predicts_alike_and_rebuilds_its_report(stored):
    assert_predicts_as_it_did(stored / "finished")
    app(["report", str(stored / "finished")], standalone_mode=False)
    page = (stored / "finished/report.html").read_text()
    accuracy = json.loads((stored / "finished/summary.json").read_text())["test_accuracy"]
    assert f"{accuracy:.1%}" in page
    assert "By site:" in (stored / "finished/audit.json").read_text()
    assert "By site:" not in page


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_resumes_with_its_strategys_state(stored, name):
    execute(RunRequest.resumed(stored / name))
    assert_predicts_as_it_did(stored / name)


def test_a_resumed_run_does_not_compare_its_sites_with_references_that_it_never_had(stored):
    progress = Checkpoint.read(stored / "afl/checkpoint.safetensors")
    settings = RunRequest.resumed(stored / "afl").settings
    assert progress.schema.references.columns["dose"].location
    grid = connect(LocalGrid(client_app), settings, Protection(), (), progress.schema)
    assert not grid.registry.references


def test_auto_is_pinned_to_the_network_that_it_meant():
    assert SavedModel.read(STORED / "finished/model.safetensors").settings.name == "mlp"


@pytest.mark.parametrize(
    ("model", "steps", "stacking"),
    [("auto", None, "batched"), ("auto", 9, "lone"), ("gru", 9, "lone"), ("a:B", 9, "batched")],
)
def test_a_checkpoint_without_stacking_goes_on_as_it_began(tmp_path, model, steps, stacking):
    header = {"schema": {"features": [], "steps": steps}, "settings": {"model": {"name": model}}}
    assert migrations.migrate_checkpoint(header, tmp_path)["stacking"] == stacking


def test_notices_are_gathered_once_and_the_warnings_among_them_marked(tmp_path):
    (tmp_path / "notices.json").write_text('{"notices": ["u: a scale mismatch in x"]}')
    header = {"schema": {"features": [], "steps": None}, "stacking": "fused", "notices": ["Hello"]}
    for _ in range(2):
        header = migrations.migrate_checkpoint(header, tmp_path)
        assert header["notices"] == ["Hello", "u: a scale mismatch in x"]
        assert header["warnings"] == ["u: a scale mismatch in x"]
