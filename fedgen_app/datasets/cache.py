"""Work that processes on one machine share through the disk. Only its owner can read it."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock

from fedgen_app.common.errors import WriteError
from fedgen_app.datasets.table import DAY

_chosen: ContextVar[Path | None] = ContextVar("cache folder", default=None)


@contextmanager
def caching_in(folder: Path) -> Iterator[None]:
    token = _chosen.set(folder)
    try:
        yield
    finally:
        _chosen.reset(token)


def cache_folder() -> Path:
    if chosen := _chosen.get() or os.environ.get("FEDGEN_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedgen"


def cached_file(shelf: str, key: str, write: Callable[[Path], None], days_kept: int) -> Path:
    """The entry for `key`, which the first process to ask writes while the others wait."""
    folder = cache_folder() / shelf
    entry = folder / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
    with _locked(entry):
        _make_once(entry, write)
        entry.touch()
    for other in folder.iterdir():
        with suppress(OSError):  # another process may have been quicker
            if other.stat().st_mtime < time.time() - days_kept * DAY:
                other.unlink()
    return entry


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Likewise for a public data set, which is kept for good."""
    entry = cache_folder() / "public" / name

    def write(draft: Path) -> None:
        draft.mkdir(exist_ok=True)
        fill(draft)

    with _locked(entry):
        _make_once(entry, write)
    return entry


def _make_once(entry: Path, write: Callable[[Path], None]) -> None:
    """By way of a draft, so that an entry is whole or absent."""
    if entry.exists():
        return
    draft = entry.with_suffix(".partial")
    try:
        write(draft)
        draft.replace(entry)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    try:
        entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(entry.with_suffix(".lock")):
            yield
    except OSError as error:
        setting = "the node's state-dir" if _chosen.get() else "FEDGEN_CACHE"
        raise WriteError(
            f"Cannot write to {entry.parent}: {error.strerror or error}. Free some space, or set "
            f"{setting} to another folder."
        ) from None
