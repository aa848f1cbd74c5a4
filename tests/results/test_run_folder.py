import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.fingerprint import fingerprint, stat_files
from fedgen_app.datasets.sites import Sites
from fedgen_app.models.networks import MLP
from fedgen_app.models.state import MASKS
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import RunFolder, write_atomic
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.request import RunRequest
from tests.support import EXAMPLES, Finished, assert_same_model, execute

STORED = Path(__file__).parent


def assert_stored_predictions(folder, atol):
    found = fedgen_app.load(folder).predict(folder / "rows.csv")
    expected = pd.read_csv(folder / "predictions.csv")
    pd.testing.assert_frame_equal(found, expected, atol=atol, check_dtype=False)


def accuracy_of(finished, client):
    settings = load_settings(str(finished.folder.config))
    table = Sites(settings.data, settings.seed).table(client, "test", finished.model.schema.plan)
    predicted = finished.model.logits(table.columns).argmax(axis=1)
    return np.mean(np.array(finished.model.schema.task.classes)[predicted] == table.labels)


@pytest.mark.parametrize("model", ["mlp", "cnn", "gru", f"{EXAMPLES}:Normalised"])
def test_the_saved_model_alone_gives_the_reported_accuracy(run, model):
    finished = run({"model": model, "rounds": 2, "training.steps": 3})
    assert accuracy_of(finished, "subject-08") == pytest.approx(finished.summary["test_accuracy"])
    assert finished.model.sha256 == finished.sha256


def test_the_model_file_holds_the_networks_own_names(default_run):
    assert load_file(default_run.folder.model).keys() == {*MLP(86, 7).state_dict(), MASKS}


def test_the_hash_covers_the_masks(default_run):
    model = SavedModel.read(default_run.folder.model)
    model.state.masks[0] += 1
    assert model.sha256 != default_run.sha256


def test_unseen_sites_are_pooled_by_row_and_no_other_site_counts(default_run):
    summary = default_run.summary
    sites = [summary["clients"][name] for name in ("subject-09", "subject-10")]
    correct = sum(site["test_accuracy"] * site["test_rows"] for site in sites)
    assert summary["test_scope"] == "unseen-sites"
    assert summary["test_accuracy"] == pytest.approx(correct / sum(s["test_rows"] for s in sites))


def test_without_unseen_sites_the_score_is_labelled(run, capsys):
    assert run({"data.test-clients": []}).summary["test_scope"] == "own-test-rows"
    assert "own test rows" in capsys.readouterr().out


def test_unused_options_are_pointed_out(run, capsys):
    run({"strategy-options.eta": 1, "model.options.width": 3, "rounds": 1})
    output = capsys.readouterr().out
    assert "strategy-options is unused" in output
    assert "model.options is unused" in output


def test_sites_too_short_to_validate_still_train(run):
    summary = run({"data.window.length": 300}).summary
    assert (summary["validation_accuracy"], summary["rounds_completed"]) == (None, 3)


def test_no_run_overwrites_another(run):
    request = run.request()
    execute(request)
    with pytest.raises(FedGenError, match=r"not empty.*fedgen resume"):
        RunRequest.fresh(request.settings, request.folder.path)
    with pytest.raises(FedGenError, match="not empty"):
        execute(request)  # as if both had found the folder free
    with pytest.raises(FedGenError, match="is a file"):
        RunFolder.new(request.folder.config / "below", "fedavg")
    assert RunFolder.new(None, "fedavg").path != RunFolder.new(None, "fedavg").path


@pytest.mark.parametrize("model", ["one_output", "half_precision_buffer", "FailsInTraining"])
def test_a_run_that_trains_nothing_leaves_no_folder(run, tmp_path, model):
    with pytest.raises(FedGenError):
        run({"model": f"{EXAMPLES}:{model}"})
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write_atomic(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FedGenError, match="No space left"):
        write_atomic(tmp_path / "file", b"new")
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("file", b"old")]


@pytest.mark.parametrize("lost", ["nothing", "checkpoint.safetensors"])
def test_resuming_a_finished_run_changes_nothing(run, lost):
    first = run()
    (first.folder.path / lost).unlink(missing_ok=True)
    again = execute(RunRequest.resumed(first.folder.path))
    assert (again.sha256, again.metrics) == (first.sha256, first.metrics)


def test_resume_notices_an_edited_config(run):
    folder = run().folder
    folder.config.write_text(folder.config.read_text().replace("seed: 0", "seed: 1"))
    with pytest.raises(FedGenError, match="has changed since the run began"):
        execute(RunRequest.resumed(folder.path))


def test_resume_notices_an_edited_model(run, monkeypatch):
    folder = run().folder
    monkeypatch.setattr(MLP.__init__, "__defaults__", ((8, 8),))
    with pytest.raises(FedGenError, match="has changed shape"):
        execute(RunRequest.resumed(folder.path))


def test_foreign_damaged_and_newer_files_are_refused(tmp_path, default_run):
    file = tmp_path / "model.safetensors"
    file.write_bytes(default_run.folder.model.read_bytes()[:-9])
    with pytest.raises(FedGenError, match="damaged"):
        SavedModel.read(file)
    save_file({}, file)
    with pytest.raises(FedGenError, match="not fedgen's"):
        SavedModel.read(file)
    save_file({}, file, metadata={"fedgen": '{"format_version": 99}'})
    with pytest.raises(FedGenError, match=r"format 99.*Upgrade"):
        SavedModel.read(file)


@pytest.mark.parametrize("name", ["model", "checkpoint"])
def test_one_changed_bit_anywhere_is_noticed(tmp_path, default_run, name):
    content = getattr(default_run.folder, name).read_bytes()
    header = int.from_bytes(content[:8], "little")
    digit = content.index(b'\\"scale\\":[') + len(b'\\"scale\\":[')
    for offset in [digit, content.index(b'"sha256"') + 1, header + 40, len(content) - 4]:
        damaged = bytearray(content)
        damaged[offset] ^= 1
        (tmp_path / "file").write_bytes(damaged)
        with pytest.raises(FedGenError, match=r"damaged.*checksum.*Restore it"):
            (SavedModel if name == "model" else Checkpoint).read(tmp_path / "file")
    (tmp_path / "file").write_bytes(
        content.replace(b'format_version\\":4', b'format_version\\":2', 1)
    )
    with pytest.raises(FedGenError, match="checksum"):  # though that format had none
        SavedModel.read(tmp_path / "file")


@pytest.mark.parametrize("name", ["format-1", "guarded", "format-2", "format-3", "format-4"])
def test_a_stored_folder_opens_whole(tmp_path, name):
    """The stored files are a promise to users: add a new folder for a new format, never edit it."""
    folder = shutil.copytree(STORED / name, tmp_path / "copy")
    stored = Finished(folder)
    assert stored.model.sha256 == stored.sha256
    if name in ("format-1", "guarded"):
        assert accuracy_of(stored, "subject-08") == pytest.approx(stored.summary["test_accuracy"])
    else:  # their tables have a column of every kind that needs no pretrained model
        assert_stored_predictions(folder, atol=1e-5)
    resumed = execute(RunRequest.resumed(folder))
    assert resumed.sha256 == stored.sha256
    assert resumed.summary.keys() >= stored.summary.keys()
    if name == "guarded":  # it has a config of format 2, an audit, and frozen masks
        assert resumed.summary["verdicts"] == stored.summary["verdicts"] != {}


def test_a_run_of_format_2_goes_on_with_its_own_types_scaling_and_splits(tmp_path):
    """Its table has copies, codes and a sentinel. The predictions are of an uninterrupted run."""
    folder = shutil.copytree(STORED / "interrupted", tmp_path / "copy")
    execute(RunRequest.resumed(folder))
    assert_stored_predictions(folder, atol=1e-4)


def test_a_stored_run_with_folds_and_momentum_goes_on(tmp_path):
    """It stopped in its last round. The folder above it holds the same run, finished."""
    folder = shutil.copytree(STORED / "format-4", tmp_path / "copy")
    shutil.copytree(folder / "interrupted", folder, dirs_exist_ok=True)
    resumed, stored = execute(RunRequest.resumed(folder)), Finished(STORED / "format-4")
    assert_stored_predictions(folder, atol=1e-4)
    scores = (each.summary["expected_at_new_site"]["scores"] for each in (resumed, stored))
    assert next(scores) == pytest.approx(next(scores))


def test_a_stored_run_with_members_and_a_best_model_opens_whole(tmp_path, monkeypatch):
    """It stopped in its fourth round, with FedAdam's moments behind a median."""
    folder = shutil.copytree(STORED / "robust", tmp_path / "copy")
    stored = Checkpoint.read(folder / "checkpoint.safetensors")
    assert (len(stored.seconds), stored.best.round, len(stored.members)) == (3, 2, 4)
    resumed = execute(RunRequest.resumed(folder))
    assert resumed.summary["stacking"] == "batched"  # as its first rounds were trained
    monkeypatch.setattr("fedgen_app.server.experiment.stacking_for", lambda *_: "batched")
    whole = execute(RunRequest.fresh(stored.settings, tmp_path / "whole"))
    assert_same_model(resumed, whole, atol=1e-4)  # its first rounds were on another processor
    assert resumed.summary["best"]["round"] == whole.summary["best"]["round"]


def test_a_fingerprint_is_the_same_in_every_release(tmp_path):
    """Checkpoints hold them."""
    (tmp_path / "images/cat").mkdir(parents=True)
    for name in ("rows.csv", "images/cat/é.png", "images/.hidden"):
        (tmp_path / name).write_bytes(b"1\n")
    stamps = stat_files([str(tmp_path / "rows.csv"), str(tmp_path / "images")])
    assert fingerprint(stamps) == "3dea7cc34ce018fb520490db1831a0a7"


@pytest.mark.parametrize("state", ["finished", "interrupted"])
def test_a_stored_run_with_personal_models_opens_whole(tmp_path, state):
    """The interrupted one holds its clients' journals, and sealed reviews on their way."""
    stored = Finished(STORED / "personal" / "finished")
    folder = shutil.copytree(stored.folder.path.with_name(state), tmp_path / "copy")
    resumed = execute(RunRequest.resumed(folder))
    assert resumed.hashes == stored.hashes
    assert len({*stored.hashes.values()}) == 4
    for client, model in stored.personal.items():
        assert resumed.personal[client].record.choice == model.record.choice
    assert resumed.summary["personal"].keys() >= stored.summary["personal"].keys()


@pytest.mark.parametrize("task", ["forecast", "survival"])
def test_a_stored_model_of_another_task_predicts_as_it_did(task):
    assert_stored_predictions(STORED / "format-4" / task, atol=1e-4)
