"""A fingerprint shows whether a client's files are still the same, wherever they have moved."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fedgen_app.common.errors import FedGenError


class FileStat(NamedTuple):
    """A file's metadata is quick to read, and changes with every write, but also with a copy."""

    file: str
    relative_path: str  # within a source that is a folder, where it may give an image's class
    size: int
    modified: int
    changed: int


def stat_files(sources: Iterable[str]) -> list[FileStat]:
    return [stat for source in sources for stat in _walk(source)]


def fingerprint(stats: Iterable[FileStat]) -> str:
    """Hash the files' contents in order, which decides the split. A hub data set has no files."""
    parts = [(stat.relative_path, _digest(stat)) for stat in stats]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _walk(source: str) -> Iterator[FileStat]:
    path = Path(source if os.path.lexists(source) else source.partition("?")[0])
    inside = [
        Path(parent, name)
        for parent, _, names in os.walk(path, followlinks=True)
        for name in names
        if not name.startswith((".", "cache-"))  # these come and go, the latter with `datasets`
    ]
    for file in filter(Path.is_file, [path, *sorted(inside)]):
        info, relative_path = file.stat(), file.relative_to(path).as_posix()
        yield FileStat(str(file), relative_path, info.st_size, info.st_mtime_ns, info.st_ctime_ns)


@lru_cache(maxsize=1024)  # for clients whose rows lie in some of the same files
def _digest(stat: FileStat) -> str:
    try:
        with Path(stat.file).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise FedGenError(f"Cannot read {stat.file}: {error.strerror}.") from None
