"""Watching real processes: whom they call, and whether any is left."""

import time
from contextlib import suppress

import psutil
import pytest

from tests.support import FEDGEN

PATIENCE = 400


@pytest.fixture(autouse=True)
def only_loopback(tmp_path, monkeypatch):
    log = tmp_path / "addresses.log"
    log.touch()
    monkeypatch.setenv("GUARD_LOG", str(log))
    yield
    lines = set(log.read_text().splitlines())
    assert "local 127.0.0.1" in lines
    assert not [line for line in lines if line.startswith("outside")]


class Watched:
    """A `fedgen` command, with every process that it was seen to start."""

    def __init__(self, folder, *arguments):
        self.log = folder / "output.log"
        with self.log.open("w") as log:
            self.process = psutil.Popen([FEDGEN, *arguments], cwd=folder, stdout=log, stderr=log)
        self.started, self.programs = set(), set()

    def wait(self, until=lambda: False):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and not until():
            with suppress(psutil.NoSuchProcess):
                for process in self.process.children(recursive=True):
                    self.started.add(process)
                    self.programs.update(process.cmdline()[:2])
            if time.monotonic() > deadline:
                self.process.kill()
            time.sleep(0.5)
        return self.process.returncode

    def survivors(self):
        assert len(self.started) > 5
        alive = []
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive
