"""The disk cache shares work between one machine's processes. Only its owner can read it."""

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

_override: ContextVar[Path | None] = ContextVar("cache folder", default=None)


@contextmanager
def use_cache_folder(folder: Path) -> Iterator[None]:
    token = _override.set(folder)
    try:
        yield
    finally:
        _override.reset(token)


def cache_folder() -> Path:
    if folder := _override.get() or os.environ.get("FEDGEN_CACHE"):
        return Path(folder).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedgen"


def cached_file(namespace: str, key: str, write: Callable[[Path], None], days_kept: int) -> Path:
    """Return the entry for `key`, which the first process to ask writes while the others wait."""
    folder = cache_folder() / namespace
    entry = folder / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]
    with _locked(entry):
        _write_once(entry, write)
        entry.touch()
    for other in folder.iterdir():
        with suppress(OSError):  # another process may have been quicker
            if other.stat().st_mtime < time.time() - days_kept * DAY:
                other.unlink()
    return entry


def cached_folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder of a public data set, which is filled once and never expires."""
    entry = cache_folder() / "public" / name

    def write(partial: Path) -> None:
        partial.mkdir(exist_ok=True)
        fill(partial)

    with _locked(entry):
        _write_once(entry, write)
    return entry


def write_private(file: Path, content: bytes) -> None:
    """Write an entry that never expires. Its name must follow from its content."""
    if not file.exists():
        if not (folder := file.parent).is_dir():
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        partial = file.with_suffix(f".{os.getpid()}.partial")
        partial.write_bytes(content)
        partial.replace(file)


def _write_once(entry: Path, write: Callable[[Path], None]) -> None:
    """Write a missing entry atomically, by way of a partial one."""
    if entry.exists():
        return
    partial = entry.with_suffix(".partial")
    try:
        write(partial)
        partial.replace(entry)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        else:
            partial.unlink(missing_ok=True)


@contextmanager
def _locked(entry: Path) -> Iterator[None]:
    try:
        entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(entry.with_suffix(".lock")):
            yield
    except OSError as error:
        setting = "the node's state-dir" if _override.get() else "FEDGEN_CACHE"
        raise WriteError(
            f"Cannot write to {entry.parent}: {error.strerror or error}. Free some space, or set "
            f"{setting} to another folder."
        ) from None
