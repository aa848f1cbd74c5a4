"""These tests cover stopping at any write, a folder's lock, changed inputs and the best model."""

import errno
import itertools
import os
import shutil
import subprocess

import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.engines.launch import launch
from fedgen_app.queries.records import ROUND
from fedgen_app.results import folder as folders
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.request import RunRequest
from tests.support import FEDGEN, Finished, execute, tapped_grid
from tests.tables import patients

STATEFUL = {"strategy": "lgfl", "lgfl.base": "fedadam", "rounds": 2, "personal.rounds": 2}


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "error", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=repr
)
def test_a_run_that_stops_at_any_write_resumes_to_the_same_result(clinics, monkeypatch, error):
    settings = STATEFUL | {"data.skip-clients": ["c"]}
    whole, sync = clinics(settings), os.fsync
    for fatal in itertools.count(1):  # the first write is the config, without which there is no run
        writes, request = itertools.count(), clinics.request(settings)

        def failing(descriptor, fatal=fatal, writes=writes):
            # A node tries again at once, and a full disk stays full for that long.
            if next(writes) in (fatal, fatal + 1):
                raise error
            sync(descriptor)

        with monkeypatch.context() as patched:
            patched.setattr(os, "fsync", failing)
            try:
                launch(request)
                break
            except (Killed, ResumableError):
                pass
        resumed = execute(RunRequest.resumed(request.folder.path))
        assert (resumed.hashes, resumed.metrics) == (whole.hashes, whole.metrics), fatal
        for key in ("personal", "best", "test_accuracy"):
            assert resumed.summary[key] == whole.summary[key], fatal
    assert fatal > 15


def test_a_full_disk_says_how_to_go_on(clinics, tmp_path):
    folder = clinics({"rounds": 1}).folder
    # Python would write truncated bytecode, and every later import of those modules would fail.
    limited = "export PYTHONDONTWRITEBYTECODE=1; trap '' XFSZ; ulimit -f 8; "
    limited += f"exec '{FEDGEN}' run '{folder.config}' --out out"
    result = subprocess.run(["sh", "-c", limited], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot write")
    assert result.stderr.endswith(f"Once that is fixed: fedgen resume {tmp_path / 'out'}\n")
    assert execute(RunRequest.resumed(tmp_path / "out")).sha256 == Finished(folder.path).sha256


def test_a_run_under_way_keeps_others_out_of_its_folder(clinics, monkeypatch):
    monkeypatch.setattr(folders, "SECONDS_FOR_LOCK", 0)
    request, refusals = clinics.request({"rounds": 1}), []

    def intrude(job, client, outcome):
        if (job.message_type, client) == ("train", "a"):
            for other in (request, RunRequest.resumed(request.folder.path)):
                with pytest.raises(FedGenError, match="A run is under way") as caught:
                    execute(other)
                refusals.append(caught)

    assert execute(request, tapped_grid(intrude)).sha256 == clinics({"rounds": 1}).sha256
    assert len(refusals) == 2


def test_a_run_killed_while_it_claimed_a_folder_does_not_block_it(clinics, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in ("run.lock", "config.yaml.partial"):
        (out / name).write_text("")
    finished = execute(RunRequest.fresh(clinics.request().settings, out))
    assert finished.sha256 == clinics().sha256


def test_a_resumed_run_keeps_its_stack_whatever_the_rule_says_by_then(clinics, monkeypatch):
    def kill(job, client, outcome):
        if job.message_type == "train" and job.content[ROUND][ROUND] == 2:
            raise Killed

    request, whole = clinics.request(), clinics()
    with pytest.raises(Killed):
        execute(request, tapped_grid(kill))
    monkeypatch.setattr("fedgen_app.builders.network.choose_stacking", lambda *_: "lone")
    resumed, fresh = execute(RunRequest.resumed(request.folder.path)), clinics()
    assert (resumed.sha256, resumed.summary["stacking"]) == (whole.sha256, "fused")
    assert (fresh.sha256 != whole.sha256, fresh.summary["stacking"]) == (True, "lone")


@pytest.mark.parametrize("deployed", [False, True])
def test_two_swapped_labels_are_noticed_though_no_statistic_moves(clinics, deployed):
    request = clinics.deployed() if deployed else clinics.request()
    execute(request, clinics.fleet() if deployed else None)
    rows = patients(seed=1)
    ill, well = (rows.index[rows.outcome == each][0] for each in ("ill", "well"))
    rows.loc[[ill, well], "outcome"] = ["well", "ill"]
    rows.to_csv(clinics.files["b"], index=False)
    with pytest.raises(FedGenError, match="training data has changed since the run began, at b"):
        execute(RunRequest.resumed(request.folder.path), clinics.fleet() if deployed else None)


@pytest.mark.parametrize("change", ["added", "removed"])
def test_another_set_of_training_files_is_noticed(clinics, change):
    folder, file = clinics().folder, clinics.files["c"]
    file.unlink() if change == "removed" else shutil.copy(file, file.with_stem("d"))
    with pytest.raises(FedGenError, match="training data has changed"):
        execute(RunRequest.resumed(folder.path))


def test_files_may_move_and_an_unseen_sites_may_change(clinics, tmp_path, capsys):
    first = clinics()
    patients(rows=50).to_csv(clinics.files["u"], index=False)
    (tmp_path / "sites").rename(tmp_path / "moved")
    config = first.folder.config
    config.write_text(config.read_text().replace("/sites/", "/moved/"))
    resumed = execute(RunRequest.resumed(config.parent))
    assert (resumed.sha256, resumed.summary["test_rows"]) == (first.sha256, 50)
    assert "the test data of u has changed" in capsys.readouterr().out


def test_a_changed_setting_is_named(clinics):
    config = clinics().folder.config
    config.write_text(config.read_text().replace("method: mean", "method: median"))
    with pytest.raises(FedGenError, match=r"aggregation\.method was mean"):
        execute(RunRequest.resumed(config.parent))


@pytest.mark.parametrize("peak", [2, 4])
def test_the_best_validated_model_is_kept_beside_the_last(clinics, peak):
    def scored(job, client, outcome):
        if job.message_type == "evaluate":
            number = job.content["config"]["server-round"]
            outcome["metrics"].update(accuracy=0.75, loss=0.25 if number == peak else 0.5)

    finished = clinics({"threshold": "f1", "calibrate": False}, tapped_grid(scored))
    shorter = clinics({"threshold": "f1", "calibrate": False, "rounds": peak})
    best = SavedModel.read(finished.folder.best)
    expected = {"round": peak, "validation_accuracy": 0.75, "weights_sha256": shorter.sha256}
    assert finished.summary["best"] == expected | {"validation_loss": 0.25}
    assert (best.sha256, best.threshold) == (shorter.sha256, shorter.model.threshold)
    assert finished.sha256 == clinics().sha256
    rows = patients(seed=5)
    predictions = fedgen_app.load(finished.folder.best).predict(rows)
    assert predictions.equals(fedgen_app.load(shorter.folder.path).predict(rows))


def test_without_validation_there_is_no_best_model(clinics):
    finished = clinics({"data.validation-share": 0})
    assert (finished.summary["best"], finished.folder.best.exists()) == (None, False)
