"""Manage a run's folder. No run overwrites another's, and a stored file is whole or absent."""

import fcntl
import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedgen_app.common import migrations
from fedgen_app.common.errors import FedGenError, WriteError, wrap_errors
from fedgen_app.config.settings import Settings
from fedgen_app.config.yaml_text import format_yaml

SECONDS_FOR_LOCK = 5  # long enough for the server of a killed run to notice and exit
WITHOUT_LEAKS, WITHOUT_UNVERIFIED = "without-leaks", "without-unverified"  # folders inside a run's


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.model = self.path / "model.safetensors"
        self.best = self.path / "best.safetensors"
        self.earlier = self.path / "earlier.safetensors"
        self.summary = self.path / "summary.json"
        self.audit = self.path / "audit.json"
        self.protection = self.path / "privacy.json"
        self.waiting = self.path / "waiting.txt"
        self.report = self.path / "report.html"
        self.card = self.path / "card.yaml"  # which the user writes
        self.candidates = self.path / "candidates.jsonl"
        self.personal = self.path / "personal"
        self.personal_work = self.personal / "work"
        self._lock = self.path / "run.lock"
        self._new = [each for each in [self.path, *self.path.parents] if not os.path.lexists(each)]

    @classmethod
    def new(cls, path: Path | None, strategy: str, parent: Path = Path("runs")) -> "RunFolder":
        """Name a folder, writing nothing: `path` if new or empty, or else a new one in `parent`."""
        label = strategy.replace(":", ".").rpartition(".")[2].lower()
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{secrets.token_hex(2)}"
        folder = cls(path or parent / name)
        with wrap_write_errors(folder.path):
            nearest = next(each for each in [folder.path, *folder.path.parents] if each.exists())
            if not nearest.is_dir():
                raise FedGenError(f"{nearest} is a file. Name a new or empty results folder.")
            if nearest == folder.path:
                folder._require_empty()
        return folder

    @classmethod
    def existing(cls, path: Path) -> "RunFolder":
        folder = cls(path)
        if not folder.config.is_file():
            raise FedGenError(f"{folder.path} is not a run's folder: it has no config.yaml.")
        return folder

    def personal_model(self, client: str) -> Path:
        return self.personal / f"{file_name(client)}.safetensors"

    def personal_journal(self, client: str) -> Path:
        return self.personal_work / f"{file_name(client)}.journal"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock other processes out. The system frees the lock however this process ends."""
        lock = FileLock(self._lock, timeout=SECONDS_FOR_LOCK)
        with wrap_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                message = f"A run is under way in {self.path}. Let it finish, or stop it first."
                raise FedGenError(message) from None
        try:
            yield
        finally:
            with suppress(OSError):
                self._lock.unlink()
            lock.release()

    def is_locked(self) -> bool:
        """Tell whether a process is carrying out this run."""
        with suppress(OSError), self._lock.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def record_wait(self, what: str) -> None:
        """Say what the run is waiting for, or that it is not. A full disk must not matter."""
        with suppress(OSError):
            if not what:
                self.waiting.unlink(missing_ok=True)
            elif not (self.waiting.exists() and self.waiting.read_text("utf-8") == what):
                self.waiting.write_text(what, "utf-8")

    def claim(self, settings: Settings) -> None:
        """Write the config into the empty folder, after which the run can be resumed."""
        with self.locked():
            self._require_empty()
            write_atomic(self.config, format_yaml(settings.model_dump()).encode())

    def release_if_untrained(self) -> None:
        """Remove a run that failed before its first checkpoint, so that it blocks no retry."""
        if not self.checkpoint.exists():
            with suppress(OSError):
                for file in (
                    self.metrics,
                    self.waiting,
                    self.audit,
                    self.protection,
                    self.earlier,
                    self.config,
                ):
                    file.unlink(missing_ok=True)
                for folder in self._new:
                    folder.rmdir()

    def add_metrics(self, record: dict[str, Any]) -> None:
        with wrap_write_errors(self.metrics), self.metrics.open("a", encoding="utf-8") as file:
            file.write(as_json_line(record))
            file.flush()
            os.fsync(file.fileno())  # the next checkpoint counts on this line

    def truncate_metrics(self, rounds: int) -> None:
        """Drop what an interrupted run wrote after the first `rounds` lines."""
        lines = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        write_atomic(self.metrics, b"".join(lines[:rounds]))

    def read_summary(self) -> dict[str, Any]:
        return migrations.migrate_summary(parse_json(self.summary.read_bytes(), self.summary))

    def read_audit(self) -> dict[str, Any]:
        """Return the audit's report, which is empty if the run had no audit."""
        if not self.audit.exists():
            return {}
        fix = "Delete it to go on without the verdicts"
        with wrap_errors(f"{self.audit} is damaged. {fix}"):
            return migrations.migrate_audit(parse_json(self.audit.read_bytes(), self.audit, fix))

    def audited_features(self) -> dict[str, Any]:
        """Return the audit's entry for each feature, or none if the run had no audit."""
        return self.read_audit().get("features", {})

    def _require_empty(self) -> None:
        """Refuse any contents but those of a run that was killed while claiming the folder."""
        if {*self.path.iterdir()} - {self._lock, _partial(self.config)}:
            hint = ", or continue that run with 'fedgen resume'" if self.config.exists() else ""
            raise FedGenError(f"{self.path} is not empty. Name a new folder for the results{hint}.")


def file_name(client: str) -> str:
    """Return a safe file name that is unique to the client, even where case is ignored."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", client.lower()).strip("-")[:60]
    if plain == client:
        return plain
    digest = hashlib.sha256(client.encode(errors="surrogatepass")).hexdigest()
    return f"{plain or 'client'}.{digest[:12]}"


def as_json(contents: dict[str, Any]) -> str:
    versioned = {"format_version": migrations.JSON_FORMAT} | contents
    return json.dumps(versioned, indent=2, ensure_ascii=False) + "\n"


def as_json_line(record: dict[str, Any]) -> str:
    return json.dumps({"format_version": migrations.JSON_FORMAT} | record) + "\n"


def parse_json(text: bytes, file: Path, fix: str = "Restore it from a copy") -> dict[str, Any]:
    """Parse what `as_json` or `as_json_line` wrote to the file."""
    with wrap_errors(f"{file} is damaged. {fix}"):
        migrations.check_format(stored := json.loads(text), migrations.JSON_FORMAT, file)
        return stored


def _partial(file: Path) -> Path:
    return file.with_name(f"{file.name}.partial")


def write_atomic(file: Path, content: bytes, mode: int = 0o666) -> None:
    partial = _partial(file)
    with wrap_write_errors(file):
        try:
            with open(
                partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)
            ) as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "Check its permissions and the free space"
        raise WriteError(f"Cannot write {path}: {error.strerror}. {fix}.") from None
