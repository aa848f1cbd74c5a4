"""Run a real SuperLink and SuperNodes, with TLS and keys, from the folders that `init` writes."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import fedgen_app
from fedgen_app.config.sources import load_settings
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.deploy.keys import make_node_key
from fedgen_app.deploy.scaffold import add_node, create
from fedgen_app.deploy.server_folder import ServerFolder
from fedgen_app.engines.processes import free_port, supervised, wait_until
from fedgen_app.engines.superlink import quiet_environment
from tests.fleet import SECURE
from tests.processes import PATIENCE, Watched, only_loopback  # noqa: F401  (a fixture)
from tests.support import FEDGEN, Finished, blocks
from tests.tables import patients, write_sites

pytestmark = pytest.mark.flower
# From `make node-setup`, which CI runs: it has just what requirements.txt lists.
CLEAN = Path(sys.prefix) / "node"


def test_fedgen_then_lgfl_on_three_nodes_matches_the_simulation(tmp_path):
    frames = {name: patients(seed=seed) for seed, name in enumerate("abc")}
    data = write_sites(tmp_path / "sites", **frames) | {"train": "sites/*"}
    frames["c"].to_parquet(tmp_path / "sites/c.parquet")
    frames["b"].to_excel(tmp_path / "sites/b.xlsx", index=False)
    for name in "bc":
        (tmp_path / f"sites/{name}.csv").unlink()
    config = {"data": data, "strategy": "lgfl", "rounds": 2, "personal": {"rounds": 1, "epochs": 9}}
    config |= {"lgfl.min-rows": 5, "training.learning-rate": 0.03, "device": "cpu"}
    config |= {"model.penalty": 100}  # which takes the fewest exchanges
    config |= {"lgfl.election": "random"}
    (tmp_path / "my.yaml").write_text(format_yaml(config))
    fedgen_app.run(tmp_path / "my.yaml", SECURE, out=tmp_path / "simulated")
    simulated = Finished(tmp_path / "simulated")

    init, trial = (each.split()[1:] for each in blocks("docs/deployment.md", "sh"))
    subprocess.run([FEDGEN, *init], cwd=tmp_path, check=True)
    for file in (tmp_path / "sites").iterdir():
        node = tmp_path / "deployment" / "nodes" / file.stem
        file.rename(node / "data" / file.name)
        if (CLEAN / ".ready").exists():
            (node / ".venv").symlink_to(CLEAN)
    before = set((tmp_path / "deployment").rglob("*"))
    command = Watched(tmp_path, *trial, "--out", "out")
    assert command.wait() == 0, command.log.read_text()
    assert command.survivors() == []
    added = set((tmp_path / "deployment").rglob("*")) - before
    assert all("__pycache__" in each.parts for each in added)

    deployed = Finished(tmp_path / "out")
    assert (deployed.hashes, deployed.metrics) == (simulated.hashes, simulated.metrics)
    assert deployed.summary["privacy"] == simulated.summary["privacy"] | {"real_nodes": True}
    for key in ("gain_by_site", "calibration"):
        assert deployed.summary[key] == simulated.summary[key] is not None
    assert len(deployed.personal) == 3
    assert len({*deployed.hashes.values()}) > 1
    assert deployed.summary["verdicts"] == simulated.summary["verdicts"] != {}
    assert deployed.summary["personal"]["withheld"] == ["a", "b", "c"]
    assert not [each for each in command.programs if "flwr-clientapp" in each]
    assert len([*(tmp_path / "out/sent").iterdir()]) == 3


def test_only_listed_keys_get_in_and_nodes_cannot_submit(tmp_path):
    settings = load_settings({"data": {"train": "any.csv"}})
    server = create(tmp_path / "deployment", settings, port=free_port(), clients=["a"])
    server.write(server.read().model_copy(update={"control_port": free_port()}))
    manifest, environment = server.read(), quiet_environment(tmp_path / "flower")
    stranger = shutil.copytree(tmp_path / "deployment/nodes/a", tmp_path / "stranger")
    (stranger / "node.key").write_text(make_node_key()[0])

    def starting(folder, *options):
        log = folder / "output.log"
        return supervised([folder / "start.sh", *options], environment, log), log

    def run(*command, **more):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE}
        result = subprocess.run(command, env=environment | more, **options)
        return result.returncode, result.stdout + result.stderr

    code, output = run(FEDGEN, "deploy", "run", server.path)
    assert (code, "The server is not running here" in output) == (1, True)
    serving, log = starting(server.path)
    with serving as link:
        assert not wait_until(lambda output: "Nodes may connect" in output, link, log)
        refused, own_log = starting(stranger, "--port", free_port())
        with refused as node:
            node.wait(PATIENCE)
        assert "The server refuses this site's key" in own_log.read_text()
        assert "SuperNode ID" not in own_log.read_text()

        # What the operator's connection may do at the control port, it may not at the public one.
        assert run("flwr", "supernode", "list", FLWR_HOME=str(server.flower))[0] == 0
        site = ServerFolder(stranger)
        site.write_connection(manifest.model_copy(update={"control_port": manifest.port}))
        assert run("flwr", "supernode", "list", FLWR_HOME=str(site.flower))[0] == 1
        listening = {
            each.laddr.ip
            for process in psutil.Process(link.pid).children(recursive=True)
            for each in process.net_connections()
            if each.status == psutil.CONN_LISTEN
        }
        assert listening == {"127.0.0.1"}

        listed = server.manifest.read_text()
        late = add_node(server, "late", unseen=False)
        assert not wait_until(lambda output: "Registered the key of late" in output, link, log)
        joining, own_log = starting(late, "--port", free_port())
        with joining as node:
            assert not wait_until(lambda output: "SuperNode ID" in output, node, own_log)
            server.manifest.write_text("not toml")
            assert not wait_until(lambda output: "Keeping the keys" in output, link, log)
            server.manifest.write_text(listed)
            node.wait(90)  # its key is revoked

        # With nobody there, the run says who was expected and fails.
        code, output = run(
            FEDGEN, "deploy", "run", server.path, "--set=federation.connect-timeout=1"
        )
        assert (code, "Traceback" in output) == (1, False)
        assert "There: nobody. Expected too: a." in output
        assert re.search(r"Once that is fixed: fedgen resume \S+/runs/\S+\n", output)
