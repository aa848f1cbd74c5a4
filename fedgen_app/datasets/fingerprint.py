"""Telling whether a client's files are still the same, wherever they have moved."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from fedgen_app.errors import FedGenError

Stamp = tuple[str, int, int, int]


def stamps_of(sources: Iterable[str]) -> list[Stamp]:
    """Quick to take, and sure to differ after a write, though also after a mere copy."""
    return [stamp for source in sources for stamp in _stamps(source)]


def fingerprint(stamps: Iterable[Stamp]) -> str:
    """Of the files' contents alone. A hosted data set has no files, and so always the same one."""
    return hashlib.sha256(b"".join(sorted(map(_digest, stamps)))).hexdigest()[:32]


def _stamps(source: str) -> Iterator[Stamp]:
    path = Path(source if os.path.lexists(source) else source.partition("?")[0])
    inside = (
        Path(parent, name) for parent, _, names in os.walk(path, followlinks=True) for name in names
    )
    for file in [path, *sorted(inside)]:
        # Hidden files and the `datasets` library's caches come and go.
        if file.is_file() and (file == path or not file.name.startswith((".", "cache-"))):
            status = file.stat()
            yield str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=1024)  # many clients may share a file
def _digest(stamp: Stamp) -> bytes:
    try:
        with Path(stamp[0]).open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()
    except OSError as error:
        raise FedGenError(f"Cannot read {stamp[0]}: {error.strerror}.") from None
