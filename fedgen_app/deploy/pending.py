"""The server lists the runs that it has to finish, so that they outlast a reboot."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from fedgen_app.common.errors import FedGenError
from fedgen_app.deploy.server_folder import ServerFolder
from fedgen_app.results.folder import RunFolder, wrap_write_errors, write_atomic


@dataclass(frozen=True)
class PendingRun:
    """The file holds the run's path. Whoever follows the run holds a lock beside it."""

    file: Path
    folder: RunFolder

    @classmethod
    def of(cls, server: ServerFolder, folder: RunFolder) -> "PendingRun":
        name = hashlib.sha256(os.fsencode(folder.path)).hexdigest()[:16]
        return cls(server.state / "pending" / f"{name}.run", folder)

    @classmethod
    def listed(cls, server: ServerFolder) -> list["PendingRun"]:
        found = []
        for file in sorted(server.state.glob("pending/*.run")):
            with suppress(FileNotFoundError):  # it has just finished
                found.append(cls(file, RunFolder(Path(os.fsdecode(file.read_bytes())))))
        return found

    @contextmanager
    def followed(self) -> Iterator[None]:
        lock = FileLock(self.file.with_suffix(".lock"), timeout=0, thread_local=False)
        with wrap_write_errors(self.file):
            self.file.parent.mkdir(exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise FedGenError(
                    f"{self.folder.path} is under way, and resumes by itself. 'fedgen deploy "
                    "status' shows how far it is."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def add(self) -> None:
        write_atomic(self.file, os.fsencode(self.folder.path))

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)
        self.folder.record_wait("")
