"""Run real Flower processes, end to end."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.engines import flwr_cli
from fedgen_app.engines.launch import launch
from fedgen_app.engines.processes import free_port, supervised, wait_until
from fedgen_app.engines.superlink import isolated_environment, wait_for_port
from fedgen_app.server.request import RunRequest
from tests.processes import PATIENCE, Watched, only_loopback  # noqa: F401  (a fixture)
from tests.report.reading import Report
from tests.support import FEDGEN, PROJECT, Finished, Runner, assert_same_model
from tests.tables import patients, write_sites

pytestmark = pytest.mark.flower

FLOWERS_LOG = r"INFO|WARNING|Successfully|SuperLink|\x1b|\x1e"
QUANTITY = {"data.label": "dose", "threshold": None}
SURVIVAL = {"data.label": "outcome == ill", "data.duration": "dose"}


def readers_by_file(tmp_path):
    """Count the processes that have parsed each CSV file."""
    lines = set((tmp_path / "addresses.log").read_text().splitlines())
    return Counter(Path(line).name for line in lines if line.startswith("opened"))


def pooled_config(folder):
    """Return a config in which every node needs both files, since a column names the clients."""
    a, b = (patients(seed=seed).assign(site=[1, 2, 3, 4] * 30) for seed in (0, 1))
    data = write_sites(folder, a=a, b=b) | {"client": "site", "test-clients": ["4"]}
    return {"data": data, "rounds": 2, "threshold": "f1", "device": "cpu"}


@pytest.fixture
def home():
    """Return a short path, for Ray's sockets. The supervisor deletes it."""
    return Path(tempfile.mkdtemp(dir="/tmp"))


def on_ray(folder, *arguments):
    return Watched(folder, *arguments, "--engine", "ray")


def test_a_bare_flwr_run_of_lgfl_agrees_with_the_local_grid(tmp_path, home, default_run):
    project = tmp_path / "project"
    shutil.copytree(PROJECT / "fedgen_app", project / "fedgen_app")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, project)
    environment = isolated_environment(home) | {"UV_OFFLINE": "1"}
    environment["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"] = str(free_port())
    command = "flwr run . --stream --run-config \"strategy='lgfl' personal.rounds=2\""
    script = f"cd {shlex.quote(str(project))} && {command} > ../output.log 2>&1"
    with supervised(["sh", "-c", script], environment, home / "output.log", home) as supervisor:
        supervisor.wait(PATIENCE)

    output = (tmp_path / "output.log").read_text()
    assert "2 simulated SuperNodes" in output
    assert "No additional application dependencies needed installation" in output
    assert (project / "pyproject.toml").read_bytes() == (PROJECT / "pyproject.toml").read_bytes()
    folder = Path(re.search(r"^Results: (.+)$", output, re.MULTILINE)[1])
    assert folder.parent == project / "runs"
    local = Runner(tmp_path, base={})({"strategy": "lgfl", "personal.rounds": 2})
    assert_same_model(Finished(folder), local)
    assert len(local.personal) == 8
    assert Report(folder).answers == Report(local.folder.path).answers
    assert Finished(folder).summary["personal"] == local.summary["personal"]
    for key in ("suppressed", "test_accuracy", "rounds_completed"):
        assert Finished(folder).summary[key] == default_run.summary[key]


def test_the_ray_engine_runs_a_users_files_on_more_nodes_than_clients(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FLWR_LOG_LEVEL", "INFO")
    folder = tmp_path / "user's wörk"
    folder.mkdir()
    (folder / "ray_example.py").write_text(
        "from flwr.serverapp.strategy import FedMedian as Mine\n"
        "from torch import nn\n"
        "def net(inputs, classes):\n"
        "    return nn.Sequential(nn.Linear(inputs, 9), nn.ReLU(), nn.Linear(9, classes))\n"
    )
    own = {"strategy": "ray_example:Mine", "model": "ray_example.py:net"}
    (folder / "my.yaml").write_text(format_yaml(pooled_config(folder) | own | QUANTITY))
    command = on_ray(folder, "run", "my.yaml", "--out", "out", "--nodes", "7")
    assert command.wait() == 0, command.log.read_text()
    assert command.survivors() == []
    assert "7 simulated SuperNodes" in command.log.read_text()
    assert readers_by_file(tmp_path) == {"a.csv": 1, "b.csv": 1}
    assert {file.suffix for file in (tmp_path / "cache" / "parsed").iterdir()} <= {".lock"}
    subprocess.run([FEDGEN, "run", "my.yaml", "--out", "local"], cwd=folder, check=True)
    assert_same_model(Finished(folder / "out"), Finished(folder / "local"))


def test_a_failed_run_exits_non_zero_and_leaves_no_process(tmp_path):
    shutil.copy(PROJECT / "tests" / "examples.py", tmp_path)
    command = on_ray(tmp_path, "run", "--set", "model=examples:FailsInTraining", "--nodes", "1")
    assert command.wait() == 1
    assert command.survivors() == []
    output = command.log.read_text()
    assert output.splitlines()[-1].startswith("Error: No client finished round 1. subject-01")
    assert output.count("Error: No client") == 1
    assert not re.search(f"Traceback|{FLOWERS_LOG}", output)


def test_a_killed_run_leaves_no_process_and_resumes_on_a_cluster(
    tmp_path, home, run, monkeypatch, capfd
):
    (tmp_path / "my.yaml").write_text(format_yaml(run.base | {"rounds": 40}))
    command = on_ray(tmp_path, "run", "my.yaml", "--out", "out")
    command.wait(until=(tmp_path / "out" / "checkpoint.safetensors").exists)
    command.process.kill()
    deadline = time.monotonic() + PATIENCE
    while command.survivors() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert command.survivors() == []
    assert not (tmp_path / "out" / "summary.json").exists()

    port, log = free_port(), home / "output.log"
    head = ["ray", "start", "--head", "--block", f"--port={port}", "--include-dashboard=false"]
    head += ["--node-ip-address=127.0.0.1", "--num-cpus=2", "--num-gpus=1"]
    with supervised(head, isolated_environment(home), log, home) as cluster:
        assert not wait_until(lambda output: "Ray runtime started" in output, cluster, log)
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{port}")
        monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # As many nodes as clients. Two CPUs would hold two workers, but the one GPU holds one.
        launch(RunRequest.resumed(tmp_path / "out"), "ray", nodes=4, gpu_share=0.6)
        workers = [each.read_text() for each in home.glob("ray/session_latest/logs/worker-*.out")]
    assert sum("actor_name:ClientAppActor" in each for each in workers) == 1
    output = capfd.readouterr().out
    assert "Resuming after round" in output
    assert "Round 40/40" in output
    assert output.splitlines()[-1] == f"Report: {tmp_path / 'out/report.html'}"
    assert not re.search(FLOWERS_LOG, output)
    assert_same_model(Finished(tmp_path / "out"), run({"rounds": 40}))


def test_supernodes_that_share_the_servers_files_agree_with_the_local_grid(tmp_path, home):
    port, environment = free_port(), isolated_environment(home)
    (home / "config.toml").write_text(
        f'[superlink.edge]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    brief = {"strategy": "fedavg", "rounds": 1, "threshold": None}
    (tmp_path / "my.yaml").write_text(format_yaml(pooled_config(tmp_path) | brief | SURVIVAL))
    superlink = ["flower-superlink", "--insecure", "--host", "127.0.0.1", "--port", str(port)]
    superlink.append("--disable-runtime-dependency-installation")
    with ExitStack() as running:
        log = home / "output.log"
        server = running.enter_context(supervised(superlink, environment, log, home))
        wait_for_port(port, server, log)
        for partition in range(2):
            node_home = tmp_path / f"node-{partition}"
            node_home.mkdir()
            node = ["flower-supernode", "--insecure", "--superlink", f"127.0.0.1:{port}"]
            node += ["--host", "127.0.0.1", "--port", str(free_port())]
            node += [
                "--node-config",
                f"partition-id={partition} num-partitions=2 trust-server=true",
            ]
            log = node_home / "output.log"
            running.enter_context(supervised(node, isolated_environment(node_home), log, node_home))
        keys = f"config='{tmp_path / 'my.yaml'}' out='{tmp_path / 'out'}'"
        command = ["flwr", "run", ".", "edge", "--stream", "--run-config", keys]
        subprocess.run(
            command,
            cwd=flwr_cli.app_folder(tmp_path),
            env=environment,
            timeout=PATIENCE,
            check=True,
        )
    assert readers_by_file(tmp_path) == {"a.csv": 1, "b.csv": 1}
    local = fedgen_app.run(tmp_path / "my.yaml", out=tmp_path / "local")
    assert_same_model(Finished(tmp_path / "out"), Finished(local.folder))


def test_a_superlink_that_dies_is_reported_with_its_last_output(home):
    port, log = free_port(), home / "output.log"
    code = f"import socket; socket.socket().connect_ex(('127.0.0.1', {port})); exit('bad flag')"
    with (
        supervised([sys.executable, "-c", code], dict(os.environ), log, home) as process,
        pytest.raises(FedGenError, match=r"did not start.*\n.*bad flag"),
    ):
        wait_for_port(port, process, log)
    assert not home.exists()
