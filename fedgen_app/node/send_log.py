"""A real node writes every reply into its send log, before the reply leaves."""

import json
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flwr.app import Array, Error, RecordDict
from pydantic import BaseModel, Field, ValidationError

from fedgen_app.results.folder import wrap_write_errors
from fedgen_app.transport.jobs import Outcome

FILE = "sent.jsonl"
IN_THE_CLEAR = "readable by the server"


class Entry(BaseModel):
    time: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    run: str
    query: str
    round: int | None = None
    contents: str
    bytes: int
    protection: str = IN_THE_CLEAR

    @classmethod
    def of(cls, run: str, query: str, contents: str, outcome: Outcome, **details: Any) -> "Entry":
        if isinstance(outcome, Error):
            contents = f"only this refusal or error: {outcome.reason}"
        return cls(run=run, query=query, contents=contents, bytes=_size_of(outcome), **details)


def _size_of(outcome: Outcome) -> int:
    """Count the bytes of a reply's values, without the envelope."""
    if isinstance(outcome, Error):
        return len((outcome.reason or "").encode(errors="replace"))
    return sum(map(_size, _values(outcome)))


def append(folder: Path, entries: Iterable[Entry]) -> None:
    file = folder / FILE
    with wrap_write_errors(file):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The first line break ends any line that a full disk cut short.
        text = "".join(f"\n{json.dumps(each.model_dump())}" for each in entries)
        with os.fdopen(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "w") as log:
            log.write(text)
            log.flush()
            os.fsync(log.fileno())


def read(folder: Path) -> Iterator[Entry]:
    """Yield the entries. A line that is cut short is of a reply that never left."""
    file = folder / FILE
    for line in file.read_bytes().splitlines() if file.exists() else ():
        try:
            yield Entry.model_validate(json.loads(line))
        except (ValueError, ValidationError):
            continue


def _values(content: RecordDict) -> Iterator[object]:
    return (value for record in content.values() for value in record.values())


def _size(value: object) -> int:
    if isinstance(value, Array):
        return len(value.data)
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    return len(value) if isinstance(value, bytes) else 8
