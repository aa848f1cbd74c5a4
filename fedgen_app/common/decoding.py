"""Decode bytes as text, for configs and data files alike."""

import codecs
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import UnicodeDammit

FALLBACK_ENCODING = "cp1252"
USUAL_ENCODINGS = ["utf-8", FALLBACK_ENCODING]
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def decode(content: bytes, encodings: list[str]) -> "UnicodeDammit | None":
    """Decode by the byte-order mark or the first encoding that fits, or else return None.

    Left to itself, the library would go on to guess an encoding, and then to replace characters.
    """
    from bs4 import UnicodeDammit  # slow to import, and a binary file needs none

    decoded = UnicodeDammit(content, user_encodings=encodings)
    expected = map(codecs.lookup, filter(None, [*encodings, decoded.detector.sniffed_encoding]))
    is_guess = codecs.lookup(decoded.original_encoding or "utf-8") not in expected
    return None if content and (is_guess or decoded.contains_replacement_characters) else decoded
