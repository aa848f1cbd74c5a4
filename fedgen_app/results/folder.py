"""A run's folder. No run overwrites another's, and a stored file is whole or absent."""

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

from fedgen_app.config.settings import Settings
from fedgen_app.config.yaml_text import format_yaml
from fedgen_app.errors import FedGenError, blaming

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.model = self.path / "model.safetensors"
        self.summary = self.path / "summary.json"
        self.audit = self.path / "audit.json"
        self.personal = self.path / "personal"
        self.personal_work = self.personal / "work"
        self._existed = os.path.lexists(self.path)

    @classmethod
    def unused(cls, path: Path | None, strategy: str) -> "RunFolder":
        """`path`, which must be new or empty, or else a new name under `runs/`. Writes nothing."""
        label = strategy.replace(":", ".").rpartition(".")[2].lower()
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{secrets.token_hex(2)}"
        folder = cls(path or Path("runs") / name)
        with writing(folder.path):
            nearest = next(each for each in [folder.path, *folder.path.parents] if each.exists())
            if not nearest.is_dir():
                raise FedGenError(
                    f"{nearest} is a file. Name a new or empty folder for the results."
                )
            if nearest == folder.path and any(nearest.iterdir()):
                raise folder._taken()
        return folder

    @classmethod
    def existing(cls, path: Path) -> "RunFolder":
        folder = cls(path)
        if not folder.config.is_file():
            raise FedGenError(f"{folder.path} is not a run's folder: it has no config.yaml.")
        return folder

    def personal_model(self, client: str) -> Path:
        return self.personal / f"{_file_name(client)}.safetensors"

    def personal_journal(self, client: str) -> Path:
        return self.personal_work / f"{_file_name(client)}.journal"

    def claim(self, settings: Settings) -> None:
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                self.metrics.touch(exist_ok=False)  # of two runs racing here, one fails
            except FileExistsError:
                raise self._taken() from None
        write_whole(self.config, format_yaml(settings.model_dump()).encode())

    def release_if_untrained(self) -> None:
        """A run that failed before its first checkpoint need not block a corrected one."""
        if not self.checkpoint.exists():
            with suppress(OSError):
                self.config.unlink()
                self.metrics.unlink()
                self.audit.unlink(missing_ok=True)
                if not self._existed:
                    self.path.rmdir()

    def add_metrics(self, record: dict[str, Any]) -> None:
        with writing(self.metrics), self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"format_version": FORMAT_VERSION} | record) + "\n")

    def keep_metrics(self, rounds: int) -> None:
        """Drop what an interrupted run wrote after the first `rounds` lines."""
        lines = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        write_whole(self.metrics, b"".join(lines[:rounds]))

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_whole(self.summary, as_json(summary).encode())

    def write_audit(self, report: dict[str, Any]) -> None:
        write_whole(self.audit, as_json(report).encode())

    def read_audit(self) -> dict[str, Any]:
        """The entries by feature, or none if the run had no audit."""
        if not self.audit.exists():
            return {}
        with blaming(f"{self.audit} is damaged. Delete it to go on without the verdicts"):
            return dict(json.loads(self.audit.read_bytes())["features"])

    def _taken(self) -> FedGenError:
        hint = ", or continue that run with 'fedgen resume'" if self.config.exists() else ""
        return FedGenError(f"{self.path} is not empty. Name a new folder for the results{hint}.")


def _file_name(client: str) -> str:
    """Distinct for every name, also where file names ignore case, and never a path."""
    plain = re.sub(r"[^a-z0-9_-]+", "-", client.lower()).strip("-")[:60]
    if plain == client:
        return plain
    digest = hashlib.sha256(client.encode(errors="surrogatepass")).hexdigest()
    return f"{plain or 'client'}.{digest[:12]}"


def as_json(contents: dict[str, Any]) -> str:
    versioned = {"format_version": FORMAT_VERSION} | contents
    return json.dumps(versioned, indent=2, ensure_ascii=False) + "\n"


def write_whole(file: Path, content: bytes) -> None:
    partial = file.with_name(f"{file.name}.partial")
    with writing(file):
        try:
            with partial.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedGenError(
            f"Cannot write {path}: {error.strerror}. Check its permissions and the free space."
        ) from None
