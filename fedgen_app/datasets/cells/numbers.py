"""Numbers with either decimal mark, grouped thousands, currency signs or percent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgen_app.common.normalize import MISSING

Mark = Literal["point", "comma"]

_WITH_POINT = (
    r"^[+-]?(([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
    r"|^[+-]?(?i:inf(inity)?)$"
)
_WITH_COMMA = r"^[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)([eE][+-]?\d+)?$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACED = r"^[+-]?[1-9]\d{0,2}([\pZ'\x{2019}]\d{3})+([.,]\d*)?$"
MISSING_AS_USUALLY_SPELT = ["NA", "N/A", "NULL", "#N/A", *sorted(MISSING)]
_MISSING, _USUAL_GAPS = pa.array(MISSING_AS_USUALLY_SPELT), frozenset(MISSING_AS_USUALLY_SPELT)
LARGEST_EXACT = 2.0**53
CELLS_SAMPLED, CELLS_GLANCED_AT = 200, 12
_PLAIN = re.compile(r"[+-]?\d*\.?\d+([eE][+-]?\d+)?", re.ASCII)
_WORD_OR_DATE = re.compile(r"^[A-Za-z]|\d[-/:]\d")
_TWO_WAYS = re.compile(_EITHER)
# Digits with no letter, clock or date among them. Most text fails this at once.
_NUMBER_LIKE = r"^[^A-Za-z:/\d-]*-?[^A-Za-z:/-]*([eE][+-]?\d+|-)?$|^[+-]?(?i:inf(inity)?)$"


@dataclass(frozen=True)
class Readings:
    """Each text's value under either mark, or NaN. Only such as `1.234` have two."""

    point: NDArray[np.float64]
    comma: NDArray[np.float64]

    @property
    def is_number(self) -> NDArray[np.bool_]:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def is_ambiguous(self) -> NDArray[np.bool_]:
        return (self.point < self.comma) | (self.point > self.comma)

    @property
    def marks_shown(self) -> set[Mark]:
        point, comma = np.isnan(self.point), np.isnan(self.comma)
        shown: dict[Mark, bool] = {
            "point": bool((comma & np.isfinite(self.point)).any()),
            "comma": bool((point & ~comma).any()),
        }
        return {mark for mark in shown if shown[mark]}

    def under(self, mark: Mark | None) -> NDArray[np.float64]:
        first, second = (self.comma, self.point) if mark == "comma" else (self.point, self.comma)
        return np.where(np.isnan(first), second, first)


def read_numbers(texts: pa.Array) -> Readings:
    candidates = _flags(pc.match_substring_regex(texts, _NUMBER_LIKE))
    point, comma = np.full((2, len(texts)), np.nan)
    if candidates.any():
        point[candidates], comma[candidates] = _read_both_ways(texts.filter(candidates))
    return Readings(point, comma)


def _read_both_ways(texts: pa.Array) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    wide = pc.match_substring_regex(texts, r"[\x{ff0b}-\x{ff19}]")  # as East Asian keyboards type
    texts = pc.if_else(wide, pc.utf8_normalize(texts, "NFKC"), texts)
    texts = pc.replace_substring(texts, "\u2212", "-")
    hundredths = np.where(_flags(pc.ends_with(texts, "%")), 100, 1)
    texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")  # accounts
    texts = pc.replace_substring_regex(texts, r"^([+-]?)\p{Sc}\pZ?|\pZ?[\p{Sc}%]$", r"\1")
    joined = pc.replace_substring_regex(texts, r"[\pZ'\x{2019}]", "")
    texts = pc.if_else(pc.match_substring_regex(texts, _SPACED), joined, texts)

    def matching(pattern: str, thousands: str) -> NDArray[np.float64]:
        kept = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
        plain = pc.replace_substring(pc.replace_substring(kept, thousands, ""), ",", ".")
        values: NDArray[np.float64] = plain.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return values / hundredths

    return matching(_WITH_POINT, ","), matching(_WITH_COMMA, ".")


def glance(cells: Iterable[str]) -> tuple[bool, bool]:
    """Tell whether a column's first cells are plain numbers, and whether they show a point."""
    filled = [each for each in cells if each and each not in _USUAL_GAPS]
    if not (filled and all(map(_PLAIN.fullmatch, filled))):
        return False, False
    return True, any("." in each and not _TWO_WAYS.fullmatch(each) for each in filled)


def _plain_numbers(texts: pa.Array) -> tuple[pa.Array, set[Mark]] | None:
    """Parse a column of nothing but numbers with decimal points, without trying other forms."""
    are_plain, shows_point = glance(texts[:CELLS_GLANCED_AT].to_pylist())
    if not are_plain or (not shows_point and _flags(pc.match_substring(texts, ".")).any()):
        return None
    try:
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if _loses_digits(texts, numbers) else (numbers, {"point"} if shows_point else set())


def compact(texts: pa.Array) -> tuple[pa.Array, set[Mark]]:
    """Plain numbers as doubles, which take far less memory, and anything else as it is.

    Also the decimal marks that the first cells show.
    """
    first = [
        each
        for each in texts[:CELLS_GLANCED_AT].to_pylist()
        if each and each.lower() not in MISSING
    ]
    if 2 * sum(map(bool, map(_WORD_OR_DATE.search, first))) > len(first) > CELLS_GLANCED_AT / 2:
        return texts, set()
    plain = pc.if_else(pc.is_in(texts, _MISSING), None, texts)
    if quick := _plain_numbers(plain):
        return quick
    sample = read_numbers(plain.drop_null()[:CELLS_SAMPLED])
    marks = sample.marks_shown if 2 * sample.is_number.sum() > len(sample.point) else set()
    if not sample.is_number.all():
        return texts, marks
    if marks == {"comma"}:
        if pc.any(pc.match_substring(plain, ".")).as_py():
            return texts, marks
        plain = pc.replace_substring(plain, ",", ".")
    elif not marks and pc.any(pc.match_substring_regex(plain, _EITHER)).as_py():
        return texts, marks
    try:
        numbers = plain.cast(pa.float64())
    except pa.ArrowInvalid:
        return texts, marks
    return texts if _loses_digits(plain, numbers) else numbers, marks


def _loses_digits(texts: pa.Array, numbers: pa.Array) -> bool:
    """Tell whether doubles would drop a code's leading zeros, or the end of a long one."""
    sizes = np.abs(numbers.to_numpy(zero_copy_only=False))
    padded = (sizes >= 1) & _flags(pc.starts_with(texts, "0"))
    return bool(padded.any() or (sizes >= LARGEST_EXACT).any())


def may_have_lost_digits(numbers: pa.Array) -> bool:
    return bool(pc.any(pc.greater_equal(pc.abs(numbers), LARGEST_EXACT)).as_py())


def spell(numbers: pa.Array) -> pa.Array:
    """Doubles as text that has only one reading."""
    numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 1e18))
    whole = pc.if_else(is_whole, numbers, None).cast(pa.int64(), safe=False).cast(pa.string())
    texts = pc.coalesce(whole, numbers.cast(pa.string()))
    return pc.replace_substring_regex(texts, _EITHER, r"\00")


def _flags(booleans: pa.Array) -> NDArray[np.bool_]:
    filled = booleans.fill_null(False) if booleans.null_count else booleans
    flags: NDArray[np.bool_] = filled.to_numpy(zero_copy_only=False)
    return flags
