"""Submit a run from the server's own machine, and resume it after any fault that can pass."""

import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from fedgen_app.common.errors import FedGenError, ResumableError
from fedgen_app.common.formatting import print_lines
from fedgen_app.deploy.pending import PendingRun
from fedgen_app.deploy.server_folder import ServerFolder
from fedgen_app.engines.flwr_cli import FINISHED, app_folder
from fedgen_app.engines.processes import is_listening
from fedgen_app.server.request import CAN_RESUME, CANNOT_RESUME, RunRequest
from fedgen_app.transport.flower_internals.control import RunState

STOPPED = "finished:stopped"
SERVER_AWAY = RunState("", "the server is not answering")
FIRST_PAUSE, LONGEST_PAUSE = 2, 30
MAX_CRASHES = 3  # in a row, with no round between them and room on the disk
ROOM = 20 * 2**20


def submit(request: RunRequest, server: ServerFolder, resumes: bool = True) -> None:
    """Return once the run has finished, or raise. Ctrl-C stops it, and any other end does not."""
    if not is_listening(server.read().control_port):
        raise FedGenError(f"The server is not running here. Start it with {server.script}")
    pending = PendingRun.of(server, request.folder)
    with pending.followed(), request.claimed(), _outliving_this_process():
        if request.folder.is_locked():
            raise ResumableError(f"A run is under way in {request.folder.path}. Let it finish.")
        pending.add()
        Follower(server, pending).finish(resumes)


def adopt(pending: PendingRun, server: ServerFolder, delay: float) -> None:
    """Finish a run whose command has gone, as after a reboot, unless one still follows it."""
    with suppress(FedGenError), pending.followed():
        follower = Follower(server, pending, has_been_interrupted=True)
        time.sleep(delay)
        while pending.folder.is_locked():
            time.sleep(FIRST_PAUSE)
        if pending.folder.report.exists() or not pending.folder.config.exists():
            pending.remove()
        elif pending.file.exists():
            print_lines(f"Resuming {pending.folder.path}")
            follower.finish(resumes=True)


@dataclass
class Follower:
    server: ServerFolder
    pending: PendingRun
    has_been_interrupted: bool = False
    _run: int | None = None  # Flower's, until it is known to have ended

    def finish(self, resumes: bool) -> None:
        try:
            self._attempt_until_done(resumes)
        except (FedGenError, KeyboardInterrupt):
            self.pending.remove()
            with suppress(httpx.HTTPError):
                self._stop()
            raise
        self.pending.remove()

    def _attempt_until_done(self, resumes: bool) -> None:
        folder, pause, crashes, shown = self.pending.folder, FIRST_PAUSE, 0, ""
        while True:
            progress = self._progress()
            if (state := self._attempt()).status == FINISHED:
                return
            failure = f"Flower reports the run as '{state.status}'. Any cause is in the log above."
            if CANNOT_RESUME in state.details:
                raise FedGenError("The run has stopped, for the reason above.")
            if self._progress() != progress:
                pause, crashes = FIRST_PAUSE, 0
            is_known = CAN_RESUME in state.details or state == SERVER_AWAY
            crashes += not is_known and self._has_room()
            # Sites that never came are for the operator, who has only just started the run.
            has_begun = self.has_been_interrupted or folder.protection.exists()
            is_over = state.status == STOPPED or not self.pending.file.exists()
            if is_over or crashes >= MAX_CRASHES or (CAN_RESUME in state.details and not has_begun):
                raise ResumableError(failure)
            if not resumes:
                raise ResumableError(failure if state.status else "The server has stopped.")
            self.has_been_interrupted = True
            cause = state.details.rpartition(CAN_RESUME)[2].strip().rstrip(".")
            folder.record_wait(f"to resume, since {cause}")
            if cause != shown:
                print_lines(f"The run will resume by itself, once it can: {(shown := cause)}.")
            time.sleep(pause)
            pause = FIRST_PAUSE if state == SERVER_AWAY else min(2 * pause, LONGEST_PAUSE)

    def _attempt(self) -> RunState:
        control, folder = self.server.control(), self.pending.folder
        try:
            self._stop()
            while folder.is_locked():
                time.sleep(FIRST_PAUSE)
            if not self.pending.file.exists():
                return RunState(STOPPED, "")
            # Not in /tmp, where a killed command would leave it.
            with tempfile.TemporaryDirectory(dir=self.server.state, prefix="request-") as scratch:
                self._run = control.start(app_folder(Path(scratch)), {"resume": str(folder.path)})
            for text in control.output(self._run):
                print(text, end="", flush=True)
            state = control.state(self._run)
        except (httpx.HTTPError, OSError):
            return SERVER_AWAY
        if not state.status.startswith("finished"):
            return SERVER_AWAY
        self._run = None
        return state

    def _stop(self) -> None:
        if self._run in (control := self.server.control()).unfinished():
            control.stop(self._run)
        self._run = None

    def _progress(self) -> int | None:
        file = self.pending.folder.checkpoint
        return file.stat().st_mtime_ns if file.exists() else None

    def _has_room(self) -> bool:
        paths = self.server.state, self.pending.folder.path
        return all(shutil.disk_usage(each).free > ROOM for each in paths if each.exists())


@contextmanager
def _outliving_this_process() -> Iterator[None]:
    """Leave the run to the server on SIGTERM, which a machine sends as it shuts down."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
