"""Guess whether two values of a category mean the same. A match only ever leads to a question."""

import re
import unicodedata
from difflib import SequenceMatcher

from fedgen_app.common.normalize import BOOLEANS

_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5", "vi": "6"}
_SYNONYMS = [
    {*filter(BOOLEANS.get, BOOLEANS), "+", "pos", "positive", "present"},
    {*BOOLEANS.keys() - filter(BOOLEANS.get, BOOLEANS), "-", "neg", "negative", "absent"},
    {"ok", "pass", "passed", "good"},
    {"nok", "ng", "not ok", "fail", "failed", "bad"},
    {"f", "female", "woman", "w"},
    {"m", "male", "man"},
]


def resembles(one: str, other: str) -> bool:
    """Tell whether one value is the other abbreviated, misspelt, or in other common words."""
    if any({one, other} <= each for each in _SYNONYMS):
        return True
    words = [re.findall(r"[^\W_]+", each) for each in (one, other)]
    signs = [re.findall(r"[+<>]|-$", each) for each in (one, other)]
    numbers = [re.findall(r"\d+", " ".join(_ROMAN.get(w, w) for w in each)) for each in words]
    if signs[0] != signs[1]:
        return False
    if _letters(one) == _letters(other):  # E11.9 is E119, but 1.5 is not 15
        return any(map(str.isalpha, one)) or (numbers[0] == numbers[1] != [])
    if numbers[0] != numbers[1]:
        return False
    singles = [each[0] for each in words if len(each) == 1]
    if numbers[0] and any(_ROMAN.get(word, word).isdigit() for word in singles):
        return True  # II is stage 2
    # A word that both have, as in "ward a" and "ward north", is no sign.
    own = ["".join(w for w in each if w not in rest) for each, rest in (words, words[::-1])]
    short, long = sorted(map(_letters, own if all(own) else (one, other)), key=len)
    rest = iter(long)
    is_abbreviation = short[:1] == long[:1] and 2 * len(short) <= len(long) + 1
    if is_abbreviation and len(set(long)) > 2 and all(each in rest for each in short):
        return True
    return len(short) > 4 and SequenceMatcher(None, short, long).ratio() > 0.85


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))
