"""Invert `value_key`: write the RE2 pattern of all the spellings that have a given key.

ONNX cannot fold case or compose accents, so the patterns list the forms instead.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import permutations

from fedgen_app.common.normalize import THOUSANDS, value_key

_SPACE = r"\t-\r\x1c-\x1f\x85\pZ"
_INVISIBLE = r"\x{feff}\x{200b}\x{200e}\x{200f}"
BLANKS = f"[{_SPACE}{_INVISIBLE}]*"
_GAP = f"[{_INVISIBLE}]*[{_SPACE}]{BLANKS}"
_NUMBER = re.compile(r"([+-]?)(\d{1,30})(?:\.(\d{1,30}))?", re.ASCII)


def spellings_of(key: str, match_case: bool = False, keep_zeros: bool = False) -> str:
    """Return the pattern of the texts for which `value_key` gives `key`, less outer blanks."""
    if match_case:
        return "".join(map(_character, key))
    if not (number := _NUMBER.fullmatch(key)):
        return in_any_case(key)
    if keep_zeros:
        forms = {each.replace(".", mark) for each in (key, f"{key}.0") for mark in ".,"}
        return _either([escape(e) for e in sorted(forms) if value_key(e, keep_zeros=True) == key])
    return _number(*number.groups(""))


def in_any_case(folded: str) -> str:
    """Return the pattern of the texts that fold to this one, such as Straße for strasse."""
    expansions, pieces = _expansions()
    parts = []
    for piece in pieces.findall(folded):
        forms = ["".join(map(_character, piece)), *map(_character, expansions.get(piece, []))]
        parts.append(_either(forms))
    return f"(?i:{''.join(parts)})"


def escape(text: str) -> str:
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


def _number(sign: str, whole: str, fraction: str) -> str:
    """Allow padding and either decimal mark, except where a comma groups thousands."""
    ending = f"[.,]{fraction}0*" if fraction else "(?:[.,]0+)?"
    forms = [f"0*{whole}{ending}"]
    if THOUSANDS.fullmatch(f"{whole},{fraction:0<3}"):
        grouped = 3 - len(fraction)  # the zeros that would make a group of three digits
        zeros = [*("0" * each for each in range(not fraction, grouped)), f"0{{{grouped + 1},}}"]
        with_point = ending.replace("[.,]", r"\.")
        forms = [f"0+{whole}{ending}", whole + with_point, f"{whole},{fraction}{_either(zeros)}"]
    return (sign or r"\+?") + _either(forms)


@cache
def _character(character: str) -> str:
    """Return the pattern of a character, with its accents composed wholly, partly or not at all."""
    if character == " ":
        return _GAP
    base, *marks = list(unicodedata.normalize("NFD", character))
    forms = {
        unicodedata.normalize("NFC", base + "".join(order[:composed])) + "".join(order[composed:])
        for order in permutations(marks)
        for composed in range(len(marks) + 1)
    }
    same = {each for each in forms if unicodedata.normalize("NFC", each) == character}
    return _either([escape(each) for each in sorted({character, *same})])


@cache
def _expansions() -> tuple[dict[str, list[str]], re.Pattern[str]]:
    """Return the letters that fold to several, which RE2 lacks, and a pattern to find those."""
    letters = defaultdict(list)
    for letter in map(chr, range(0x10000)):
        if len(folded := letter.casefold()) > 1:
            letters[folded].append(letter)
    longest_first = sorted(letters, key=len, reverse=True)
    return letters, re.compile("|".join([*longest_first, "."]), re.DOTALL)


def _either(patterns: list[str]) -> str:
    return patterns[0] if len(patterns) == 1 else f"(?:{'|'.join(patterns)})"
