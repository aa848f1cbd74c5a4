"""A drill runs a deployment in network namespaces, and breaks it while a run is under way."""

import contextlib
import io
import shutil
import signal
import subprocess
import time

import fedgen_app
from fedgen_app.config.sources import load_settings
from fedgen_app.deploy.scaffold import create
from fedgen_app.results.saved_model import SavedModel
from tests.hosts import SERVER_ADDRESS, Command, hosts

FILLER = "filler"


class Drill:
    """Every site must be in every round, so that any fault could change the weights."""

    def __init__(self, work, config, running, restart_seconds=10):
        self.work, self.config = work, config | {"federation.quorum": 1}
        self.config |= {"privacy.secure-aggregation": True}
        self.deployed = create(work / "deployment", load_settings(self.config), SERVER_ADDRESS)
        for file in (work / "sites").iterdir():
            shutil.copy(file, work / "deployment/nodes" / file.stem / "data")
        up = hosts(self.deployed, own_disks=True, restart_seconds=restart_seconds)
        self.server, self.nodes = running.enter_context(up)

    def start(self, name):
        out = self.deployed.runs / name
        self.out = self.server.path(out)
        self.command = Command(
            self.server, "fedgen", "deploy", "run", self.deployed.path, "--out", out
        )

    def operate(self, name, *arguments):
        command = self.server.inside("fedgen", "deploy", name, self.deployed.path, *arguments)
        return subprocess.run(command, env=self.server.environment, capture_output=True, text=True)

    @property
    def is_finished(self):
        pending = self.server.path(self.deployed.state / "pending")
        return (self.out / "report.html").exists() and not any(pending.glob("*.run"))

    @property
    def replies(self):
        """Count what the sites have sent, which grows only while the run gets on."""
        logs = (each.path(each.folder / "state/sent.jsonl") for each in self.nodes.values())
        return min(
            each.read_bytes().count(b'"query.unmask"') if each.exists() else 0 for each in logs
        )

    def await_progress(self, patience=300):
        """Return the seconds until every site has been in two more sums, or the run has ended."""
        started, before = time.monotonic(), self.replies
        while self.replies < before + 2 and not self.is_finished:
            assert time.monotonic() - started < patience, self.operate("status").stdout
            assert self.command.process.poll() in (None, 0, -signal.SIGKILL, 128 + signal.SIGTERM)
            time.sleep(0.05)
        return time.monotonic() - started

    def finish(self):
        """Return the hashes of the run's models, and those of a simulation without faults."""
        while not self.is_finished:
            self.await_progress()
        shutil.rmtree(folder := self.work / "simulated", ignore_errors=True)
        with contextlib.redirect_stdout(io.StringIO()):
            fedgen_app.run(self.config, out=folder)
        return [
            (
                SavedModel.read(each / "model.safetensors").sha256,
                (each / "metrics.jsonl").read_text(),
            )
            for each in (self.out, folder)
        ]

    @contextlib.contextmanager
    def cut(self, name):
        self.nodes[name].ip("link set wire down")
        yield
        self.nodes[name].ip("link set wire up")

    @contextlib.contextmanager
    def full_disk(self, name=None):
        host = self.nodes.get(name, self.server)
        fillers = [host.path(each / FILLER) for each in host.disks]
        for file in fillers:
            with contextlib.suppress(OSError), file.open("wb", buffering=0) as stream:
                while stream.write(bytes(2**20)):
                    pass
        yield
        for file in fillers:
            file.unlink(missing_ok=True)

    def reboot(self, name=None, how=signal.SIGKILL):
        """End all of a party's processes. Its service starts it again, but not a command."""
        if name is None:
            self.command.process.send_signal(how)
        self.nodes.get(name, self.server).signal(how)
