"""Telling whether a client's files are still the same, wherever they have moved."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from fedgen_app.common.errors import FedGenError


class Stamp(NamedTuple):
    """Quick to take, and sure to differ after a write, though also after a mere copy."""

    file: str
    within: str  # the path inside a source that is a folder, where it may give an image's class
    size: int
    modified: int
    changed: int


def stamps_of(sources: Iterable[str]) -> list[Stamp]:
    return [stamp for source in sources for stamp in _stamps(source)]


def fingerprint(stamps: Iterable[Stamp]) -> str:
    """Order counts, as it decides the split. A hosted data set has no files to tell it by."""
    parts = [(stamp.within, _digest(stamp)) for stamp in stamps]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _stamps(source: str) -> Iterator[Stamp]:
    path = Path(source if os.path.lexists(source) else source.partition("?")[0])
    inside = [
        Path(parent, name)
        for parent, _, names in os.walk(path, followlinks=True)
        for name in names
        if not name.startswith((".", "cache-"))  # these come and go, the latter with `datasets`
    ]
    for file in filter(Path.is_file, [path, *sorted(inside)]):
        status, within = file.stat(), file.relative_to(path).as_posix()
        yield Stamp(str(file), within, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)  # for clients whose rows lie in some of the same files
def _digest(stamp: Stamp) -> str:
    try:
        with Path(stamp.file).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise FedGenError(f"Cannot read {stamp.file}: {error.strerror}.") from None
