"""A worker is a fork of the executor that answers the messages of one run, and of no other."""

import mmap
import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from fedgen_app.transport.flower_internals.tasks import Task

IDLE_SECONDS = 60
MAX_GROWTH = 100 * 2**20  # in bytes, as after reading a large file, which a fresh fork gives back


class Workers:
    """There is at most one worker, which is forked when it is needed."""

    def __init__(self, carry_out: Callable[[str], None]) -> None:
        self._carry_out, self._run, self._used = carry_out, 0, 0.0
        self._pipe: Connection | None = None

    def answer(self, task: Task) -> None:
        """Return once the task is done, or its worker has died."""
        if self._pipe and not (task.run == self._run and self._process.is_alive()):
            self.retire()
        pipe = self._pipe or self._fork()
        self._run, stays = task.run, False
        with suppress(EOFError, OSError):
            pipe.send(task.token)
            stays = pipe.recv()
        self._used = time.monotonic()
        if not stays:
            self.retire()

    def retire_if_idle(self) -> None:
        if time.monotonic() - self._used > IDLE_SECONDS:
            self.retire()

    def retire(self) -> None:
        if self._pipe:
            self._pipe.close()
            self._process.kill()
            self._process.join()
            self._pipe = None

    def _fork(self) -> Connection:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._work, args=[self._pipe, theirs])
        self._process.start()
        theirs.close()
        return self._pipe

    def _work(self, executors: Connection, own: Connection) -> None:
        executors.close()  # so that the executor's end is this one's too
        limit = _own_bytes() + MAX_GROWTH
        with suppress(EOFError, BrokenPipeError):
            while True:
                self._carry_out(own.recv())
                own.send(_own_bytes() < limit)


def _own_bytes() -> int:
    """Return this process's resident memory, without the files that it has mapped."""
    _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - of_files) * mmap.PAGESIZE
