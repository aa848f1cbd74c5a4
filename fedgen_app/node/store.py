"""A node remembers its keys, its peers, the sums that it took part in, and its spent budget."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol, cast

from flwr.app import ConfigRecord, Context

from fedgen_app.common.errors import WriteError

FILE, RECORD = "privacy.db", "fedgen/store"


class Store(Protocol):
    def get(self, key: str) -> str | None: ...

    def setdefault(self, key: str, value: str) -> str:
        """Store the value unless the key has one, and return whichever it then has."""

    def items(self, prefix: str) -> dict[str, str]:
        """Return the entries whose keys begin with the prefix, without it."""


class DiskStore:
    """A real node's entries are on its disk before any reply that depends on them leaves."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / FILE

    def get(self, key: str) -> str | None:
        with self._open() as db:
            row = db.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchone()
        return row[0] if row else None

    def setdefault(self, key: str, value: str) -> str:
        with self._open() as db:
            db.execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", [key, value])
            return str(db.execute("SELECT value FROM entries WHERE key = ?", [key]).fetchone()[0])

    def put(self, key: str, value: str) -> None:
        with self._open() as db:
            db.execute("REPLACE INTO entries VALUES (?, ?)", [key, value])

    def items(self, prefix: str) -> dict[str, str]:
        # No text has the byte FF, so this is all that begins with the prefix.
        query = "SELECT key, value FROM entries WHERE key >= ?1 AND key < ?1 || x'FF'"
        with self._open() as db:
            return {key.removeprefix(prefix): value for key, value in db.execute(query, [prefix])}

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self.file.exists():
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.file.touch(mode=0o600)
            with closing(sqlite3.connect(self.file, timeout=60)) as db, db:
                db.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT)")
                yield db
        except (OSError, sqlite3.Error) as error:
            raise WriteError(
                f"Cannot write to {self.file}: {getattr(error, 'strerror', error)}. Free some "
                "space, or check the node's state-dir."
            ) from None


class MemoryStore:
    """A simulated node's entries last as long as Flower keeps its context, which is one run."""

    def __init__(self, context: Context) -> None:
        if RECORD not in context.state:
            context.state[RECORD] = ConfigRecord()
        self._entries = cast(dict[str, str], context.state[RECORD])

    def get(self, key: str) -> str | None:
        return self._entries.get(key)

    def setdefault(self, key: str, value: str) -> str:
        return self._entries.setdefault(key, value)

    def items(self, prefix: str) -> dict[str, str]:
        entries = self._entries.items()
        return {key.removeprefix(prefix): each for key, each in entries if key.startswith(prefix)}
