import signal
import subprocess
import sys

import pytest

from tests.support import FEDGEN, Finished


def fedgen(*arguments, cwd):
    return subprocess.run([FEDGEN, *arguments], cwd=cwd, capture_output=True, text=True)


def test_the_default_run_reports_and_repeats(tmp_path, default_run):
    result = fedgen("run", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    [folder] = (tmp_path / "runs").iterdir()
    assert Finished(folder).sha256 == default_run.sha256
    for expected in [
        "injected for this experiment",
        "Round 10/10",
        f"AUC at unseen sites: {default_run.summary['test_auc']:.3f} (95% interval",
        f"Accuracy {default_run.summary['test_accuracy']:.1%}, against",
        "Expected at a new site: AUC 0.9",
        "Masked features: injected-watch-model, injected-strap",
        f"Results: {folder}",
    ]:
        assert expected in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--set", "stratgy=fedavg"], "Did you mean 'strategy'?"),
        (["run", "--engine", "ray", "--set", "strategy=fedavgg"], "Did you mean 'fedavg'?"),
        (["run", "--engine", "ray", "--set", "rounds=many"], "must be a whole number"),
        (["run", "--engine", "ray", "--set", "strategy=absent:Mine"], "no module 'absent'"),
        (["run", "--engine", "ray", "--set", "data.test-clients=[x]"], "there is no 'x'"),
        (["run", "--gpu-share", "0.5"], "--gpu-share is for --engine ray"),
        (["run", "--engine", "ray", "--gpu-share", "2"], "lies between 0.01 and 1"),
        (["run", "absent.yaml"], "there is no file"),
        (["resume", "."], "is not a run's folder"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, arguments, message):
    result = fedgen(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, default_run, stop):
    out = tmp_path / "it's out"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([FEDGEN, "run", "--out", out], **pipes) as process:
        next(line for line in process.stdout if line.startswith("Round"))
        process.send_signal(stop)
        _, errors = process.communicate()
    assert process.returncode != 0
    assert "Traceback" not in errors
    assert ("To continue: fedgen resume '" in errors) == (stop == signal.SIGTERM)
    assert "Resuming after round" in fedgen("resume", out, cwd=tmp_path).stdout
    assert Finished(out).sha256 == default_run.sha256
    assert Finished(out).metrics == default_run.metrics


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch has another OpenMP")
@pytest.mark.parametrize(("policy", "spins"), [(None, "300"), ("PASSIVE", "0")])
def test_torchs_threads_spin_briefly_unless_the_user_chooses(tmp_path, monkeypatch, policy, spins):
    monkeypatch.setenv("OMP_DISPLAY_ENV", "VERBOSE")
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    if policy:
        monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    shown = fedgen("predict", str(tmp_path), "none.csv", cwd=tmp_path).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
