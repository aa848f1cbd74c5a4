"""Read a text file, whatever its compression and encoding."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from xopen import xopen

from fedgen_app.common.decoding import FALLBACK_ENCODING, USUAL_ENCODINGS, decode
from fedgen_app.common.errors import FedGenError


def open_bytes(file: Path) -> IO[bytes]:
    """Open a file that may be compressed. Its content decides, as names often mislead."""
    return xopen(io.BytesIO(file.read_bytes()), "rb", threads=0)


def read_text(file: Path, encoding: str | None, notices: list[str]) -> bytes:
    """Return a file's text in UTF-8. A byte-order mark overrules `encoding`."""
    with open_bytes(file) as stream:
        content = stream.read()
    del stream  # it holds another copy of the file
    tried = [encoding] if encoding else USUAL_ENCODINGS
    decoded = decode(content, tried)
    if not decoded or "\0" in (text := decoded.unicode_markup or "").rstrip("\0"):
        raise FedGenError(
            f"{file} is not {' or '.join(tried)} text. Save it as UTF-8, or name its encoding, as "
            "in data.encoding: utf-16-le."
        )
    found = decoded.original_encoding or "utf-8"
    if found == FALLBACK_ENCODING and not encoding:
        notices.append("is not UTF-8, so it was read as Windows-1252. If not, set data.encoding.")
    return decoded.markup if found == "utf-8" else text.encode()


def as_lines(content: bytes) -> Iterator[str]:
    """Split UTF-8 text into lines that keep their ends, as one may be part of a quoted value."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
