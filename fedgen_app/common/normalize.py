"""Normalize values and names, so that equivalent spellings compare equal."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

Value = TypeVar("Value")

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?"})
# Among numbers and dates these also mean missing. Among words they may be real values.
MISSING_AMONG_NUMBERS = MISSING | {"none", "missing", "-", "--", "\u2013", "\u2014", "."}

BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "ja"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "falsch", "faux", "falso", "nein"], False),
}

_PLAIN_NUMBER = re.compile(r"[+-]?\d{1,30}([.,]\d{1,30})?", re.ASCII)
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


def normalize_text(text: str) -> str:
    """Remove stray and invisible spaces, and compose accents."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


@lru_cache(maxsize=256)  # every client asks for its few classes
def value_key(text: str, match_case: bool = False, keep_zeros: bool = False) -> str:
    """Return a category's or class's canonical form: `Red ` is `red`, and `1,0` and `01` are `1`.

    With `keep_zeros` the digits are those of a code, so `042` is not `42`, nor `1.10` `1.1`.
    """
    text = normalize_text(text)
    if match_case:
        return text
    if _PLAIN_NUMBER.fullmatch(text) and not THOUSANDS.fullmatch(text):
        if keep_zeros:
            return text.replace(",", ".").removesuffix(".0")
        plain = f"{Decimal(text.replace(',', '.')):f}"
        return plain.rstrip("0").rstrip(".") if "." in plain else plain
    return text.casefold()


def zeros_matter(spellings: Iterable[str]) -> bool:
    """Tell whether one file's codes differ by zeros that are more than padding or formatting."""
    codes = {
        value_key(each, keep_zeros=True) for each in spellings if _PLAIN_NUMBER.fullmatch(each)
    }
    variants = Counter(map(value_key, codes))
    widths = {len(each.partition(".")[0]) for each in codes if is_padded(each)}
    if len(widths) > 1 and len(codes) > len(variants):
        return True
    # A padded export concatenated with an unpadded one has every short number in both forms.
    short = [key for key in variants if len(key) < max(widths, default=99)]
    is_joined = len(short) > 1 and all(variants[key] == 2 for key in short)
    if len(codes) > len(variants):
        return not is_joined
    return bool(widths) and max(len(each.partition(".")[0]) for each in codes) > min(widths)


def as_number(text: str) -> float | None:
    """Parse a finite number with either decimal mark, or return None."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def is_padded(text: str) -> bool:
    return text.startswith("0") and text[1:2].isdigit()


def name_key(text: str) -> str:
    """Return the canonical name of a client, group or recording. Here 1.1 and 1.10 differ."""
    key = value_key(text)
    return normalize_text(text).casefold() if "." in key else key


@lru_cache(maxsize=2**16)  # every client asks for every column
def column_key(name: str) -> str:
    """Return the canonical form of a column's name: `Blood Pressure` is `blood_pressure`."""
    return re.sub(r"[ _-]+", " ", normalize_text(name).casefold())


def setting_for(name: str, by_column: Mapping[str, Value], default: Value) -> Value:
    """Look a column up in a setting, however either spells its name."""
    key = column_key(name)
    return next((by_column[each] for each in by_column if column_key(each) == key), default)


def is_boolean_pair(spellings: Iterable[str]) -> bool:
    """Tell whether the values include a true and a false one, and nothing else."""
    keys = set(map(value_key, spellings))
    # T, F and N are three answers, where Y, N, yes and no are two.
    letters = "".join(sorted(key for key in keys if key.isalpha() and len(key) == 1))
    in_pairs = len(keys) == 2 or letters in ("", "ft", "ny", "fnty")
    return in_pairs and {BOOLEANS.get(key) for key in keys} == {True, False}
