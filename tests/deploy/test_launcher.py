"""Real Flower processes run only approved code, and keep their ports from other accounts."""

import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from fedgen_app.deploy import submit
from fedgen_app.deploy.scaffold import create
from fedgen_app.engines.processes import free_port, supervised, wait_until
from fedgen_app.engines.superlink import quiet_environment
from fedgen_app.launcher.bundles import PACKAGE
from fedgen_app.server.request import RunRequest
from tests.processes import PATIENCE, only_loopback  # noqa: F401  (a fixture)
from tests.support import PLAIN
from tests.tables import patients

pytestmark = pytest.mark.flower
NOBODY = 65534
# Whatever imports this leaves a file where it runs.
TELLS = "\nimport pathlib\npathlib.Path('imported').touch()\n"
OWN_CODE = """
from flwr.serverapp.strategy import FedAvg as Mine
from torch import nn

class Net(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
"""


class Running:
    """A server and two sites are up."""

    def __init__(self, folder, stack):
        self.folder, self.environment = folder, quiet_environment(folder / "flower")
        self.config = PLAIN | {"data": {"train": "any.csv", "label": "outcome"}, "rounds": 1}
        self.config |= {"strategy": "fedavg", "device": "cpu"}
        settings, self.ports = load_settings(self.config), {name: free_port() for name in "ab"}
        self.server = create(folder / "deployment", settings, port=free_port(), clients=[*"ab"])
        self.server.write(self.server.read().model_copy(update={"control_port": free_port()}))
        self.sites = {name: folder / "deployment/nodes" / name for name in "ab"}
        self._start(stack, "Nodes may connect", self.server.path)
        for name, site in self.sites.items():
            patients(seed=ord(name)).to_csv(site / "data/rows.csv", index=False)
            self._start(stack, "SuperNode ID", site, "--port", self.ports[name])

    def _start(self, stack, ready, folder, *options):
        log = folder / "output.log"
        command = [folder / "start.sh", *options]
        process = stack.enter_context(supervised(command, self.environment, log))
        assert not wait_until(lambda output: ready in output, process, log)

    def run(self, name, overrides=None):
        settings = self.server.read().apply_to(load_settings(self.config, overrides))
        submit.submit(RunRequest.fresh(settings, self.folder / name), self.server)

    def site(self, name, *arguments, typed=""):
        command = [self.sites[name] / "site.sh", *arguments]
        options = {"capture_output": True, "text": True, "timeout": PATIENCE, "input": typed}
        result = subprocess.run(command, env=self.environment, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    @property
    def importers(self):
        return [name for name, site in self.sites.items() if (site / "imported").exists()]


@pytest.fixture
def running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with ExitStack() as stack:
        yield Running(tmp_path, stack)


def status(port, uid, authority=None):
    """Ask for a page, from a socket that belongs to that account."""
    own = os.geteuid()
    os.seteuid(uid)
    try:
        connection = socket.socket()
    finally:
        os.seteuid(own)
    if authority:
        context = ssl.create_default_context(cafile=authority)
        connection = context.wrap_socket(connection, server_hostname="127.0.0.1")
    with connection:
        connection.connect(("127.0.0.1", port))
        connection.sendall(b"GET / HTTP/1.1\r\nHost: x\r\nX-Forwarded-For: 127.0.0.1:1\r\n\r\n")
        return int(connection.recv(100).split()[1])


def test_only_approved_code_runs_and_only_for_its_own_account(running, monkeypatch, capfd):
    ports = {running.server.read().control_port: running.server.authority, running.ports["a"]: None}
    for port, authority in ports.items():
        assert status(port, os.geteuid(), authority) == 404
        if os.geteuid() == 0:  # only root can act as another account
            assert status(port, NOBODY, authority) == 403

    Path("own.py").write_text(TELLS + OWN_CODE)
    for name, reason in [
        ("model", "does not allow"),
        ("strategy", "only under secure aggregation"),
    ]:
        with pytest.raises(FedGenError):
            running.run(name, {name: f"own.py:{'Net' if name == 'model' else 'Mine'}"})
        assert reason in "".join(capfd.readouterr())

    def changed_app(scratch):
        folder = scratch / "changed"
        shutil.copytree(PACKAGE, folder / PACKAGE.name, ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(app_folder(scratch) / "pyproject.toml", folder)
        with (folder / PACKAGE.name / "client_app.py").open("a") as file:
            file.write(TELLS)
        return folder

    app_folder = submit.app_folder
    monkeypatch.setattr(submit, "app_folder", changed_app)
    with pytest.raises(FedGenError):
        running.run("refused")
    [digest] = {*re.findall(r"not approved this run's code, (\w+)", "".join(capfd.readouterr()))}
    assert running.importers == []

    assert "+pathlib.Path('imported').touch()" in running.site("a", "approve", typed="y\n")
    running.site("b", "approve", "--hash", digest)
    running.run("approved")
    assert running.importers == ["a", "b"]
    assert "masked: the server reads only its sum with b" in running.site("a", "log")
