"""Parse numbers with either decimal mark, grouped thousands, currency signs or percent."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.arrays import Flags, Numbers
from fedgen_app.common.normalize import MISSING

DecimalMark = Literal["point", "comma"]

_WITH_POINT = (
    r"^[+-]?(([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$"
    r"|^[+-]?(?i:inf(inity)?)$"
)
_WITH_COMMA = r"^[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?|,\d+)([eE][+-]?\d+)?$"
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SPACED = r"^[+-]?[1-9]\d{0,2}([\pZ'\x{2019}]\d{3})+([.,]\d*)?$"
NULL_VALUES = ["NA", "N/A", "NULL", "#N/A", *sorted(MISSING)]
_NULL_ARRAY, _NULL_SET = pa.array(NULL_VALUES), frozenset(NULL_VALUES)
MAX_EXACT_INTEGER = 2.0**53
CELLS_SAMPLED, CELLS_SNIFFED = 200, 12
_PLAIN = re.compile(r"[+-]?\d*\.?\d+([eE][+-]?\d+)?", re.ASCII)
_WORD_OR_DATE = re.compile(r"^[A-Za-z]|\d[-/:]\d")
_AMBIGUOUS_RE = re.compile(_AMBIGUOUS)
# This matches digits with no letter, time or date among them. Most text fails this at once.
_NUMBER_LIKE = r"^[^A-Za-z:/\d-]*-?[^A-Za-z:/-]*([eE][+-]?\d+|-)?$|^[+-]?(?i:inf(inity)?)$"


@dataclass(frozen=True)
class ParsedNumbers:
    """Hold each text's value under either decimal mark, or NaN. Only `1.234` and such have two."""

    point: Numbers
    comma: Numbers

    @property
    def is_number(self) -> Flags:
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def is_ambiguous(self) -> Flags:
        return (self.point < self.comma) | (self.point > self.comma)

    @property
    def observed_marks(self) -> set[DecimalMark]:
        no_point, no_comma = np.isnan(self.point), np.isnan(self.comma)
        needs_point, needs_comma = no_comma & np.isfinite(self.point), no_point & ~no_comma
        cells: dict[DecimalMark, Flags] = {"point": needs_point, "comma": needs_comma}
        return {mark for mark in cells if cells[mark].any()}

    def with_mark(self, mark: DecimalMark | None) -> Numbers:
        """Return the values under `mark`, or under the other mark where only that one parses."""
        first, second = (self.comma, self.point) if mark == "comma" else (self.point, self.comma)
        return np.where(np.isnan(first), second, first)


def read_numbers(texts: pa.Array) -> ParsedNumbers:
    candidates = _to_numpy(pc.match_substring_regex(texts, _NUMBER_LIKE))
    point, comma = np.full((2, len(texts)), np.nan)
    if candidates.any():
        point[candidates], comma[candidates] = _parse_with_both_marks(texts.filter(candidates))
    return ParsedNumbers(point, comma)


def _parse_with_both_marks(texts: pa.Array) -> tuple[Numbers, Numbers]:
    wide = pc.match_substring_regex(texts, r"[\x{ff0b}-\x{ff19}]")  # as East Asian keyboards type
    texts = pc.if_else(wide, pc.utf8_normalize(texts, "NFKC"), texts)
    texts = pc.replace_substring(texts, "\u2212", "-")
    divisors = np.where(_to_numpy(pc.ends_with(texts, "%")), 100, 1)
    texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")  # as in accounting
    texts = pc.replace_substring_regex(texts, r"^([+-]?)\p{Sc}\pZ?|\pZ?[\p{Sc}%]$", r"\1")
    joined = pc.replace_substring_regex(texts, r"[\pZ'\x{2019}]", "")
    texts = pc.if_else(pc.match_substring_regex(texts, _SPACED), joined, texts)

    def parse(pattern: str, thousands: str) -> Numbers:
        kept = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
        plain = pc.replace_substring(pc.replace_substring(kept, thousands, ""), ",", ".")
        return plain.cast(pa.float64()).to_numpy(zero_copy_only=False) / divisors

    return parse(_WITH_POINT, ","), parse(_WITH_COMMA, ".")


def sniff_numbers(cells: Iterable[str]) -> tuple[bool, bool]:
    """Tell whether a column's first cells are plain numbers, and whether they show a point."""
    filled = [each for each in cells if each and each not in _NULL_SET]
    if not (filled and all(map(_PLAIN.fullmatch, filled))):
        return False, False
    return True, any("." in each and not _AMBIGUOUS_RE.fullmatch(each) for each in filled)


def _cast_plain_numbers(texts: pa.Array) -> tuple[pa.Array, set[DecimalMark]] | None:
    """Parse a column of nothing but numbers with decimal points, without trying other forms."""
    are_plain, shows_point = sniff_numbers(texts[:CELLS_SNIFFED].to_pylist())
    if not are_plain or (not shows_point and _to_numpy(pc.match_substring(texts, ".")).any()):
        return None
    try:
        numbers = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if _loses_digits(texts, numbers) else (numbers, {"point"} if shows_point else set())


def cast_if_numeric(texts: pa.Array) -> tuple[pa.Array, set[DecimalMark]]:
    """Return plain numbers as doubles, to save memory, or else `texts`; and the marks observed."""
    head = texts[:CELLS_SNIFFED].to_pylist()
    first = [each for each in head if each and each.lower() not in MISSING]
    if 2 * sum(map(bool, map(_WORD_OR_DATE.search, first))) > len(first) > CELLS_SNIFFED / 2:
        return texts, set()
    plain = pc.if_else(pc.is_in(texts, _NULL_ARRAY), None, texts)
    if parsed := _cast_plain_numbers(plain):
        return parsed
    sample = read_numbers(plain.drop_null()[:CELLS_SAMPLED])
    marks = sample.observed_marks if 2 * sample.is_number.sum() > len(sample.point) else set()
    if not sample.is_number.all():
        return texts, marks
    if marks == {"comma"}:
        if pc.any(pc.match_substring(plain, ".")).as_py():
            return texts, marks
        plain = pc.replace_substring(plain, ",", ".")
    elif not marks and pc.any(pc.match_substring_regex(plain, _AMBIGUOUS)).as_py():
        return texts, marks
    try:
        numbers = plain.cast(pa.float64())
    except pa.ArrowInvalid:
        return texts, marks
    return texts if _loses_digits(plain, numbers) else numbers, marks


def _loses_digits(texts: pa.Array, numbers: pa.Array) -> bool:
    """Tell whether doubles would drop a code's leading zeros, or the end of a long one."""
    magnitudes = np.abs(numbers.to_numpy(zero_copy_only=False))
    padded = (magnitudes >= 1) & _to_numpy(pc.starts_with(texts, "0"))
    return bool(padded.any() or (magnitudes >= MAX_EXACT_INTEGER).any())


def may_have_lost_digits(numbers: pa.Array) -> bool:
    return bool(pc.any(pc.greater_equal(pc.abs(numbers), MAX_EXACT_INTEGER)).as_py())


def format_numbers(numbers: pa.Array) -> pa.Array:
    """Format doubles as text that parses the same under either decimal mark."""
    numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 1e18))
    whole = pc.if_else(is_whole, numbers, None).cast(pa.int64(), safe=False).cast(pa.string())
    texts = pc.coalesce(whole, numbers.cast(pa.string()))
    return pc.replace_substring_regex(texts, _AMBIGUOUS, r"\00")


def _to_numpy(booleans: pa.Array) -> Flags:
    filled = booleans.fill_null(False) if booleans.null_count else booleans
    return filled.to_numpy(zero_copy_only=False)
