"""Parse numbers that are given as strings, such as `1,234.5`, `<0.4`, `45%` and `12 kg`."""

from dataclasses import dataclass

import numpy as np

from fedgen_app.datasets.cells.measurements import PERCENT
from fedgen_app.inference.onnx_columns.graph import DOUBLE, Value
from fedgen_app.inference.onnx_columns.patterns import escape
from fedgen_app.inference.onnx_columns.strings import (
    full_match,
    join,
    matches,
    remove,
    split,
    words,
)

MAX_GROUPS = 5  # of thousands
BOUNDS, CURRENCIES = "<>≤≥", "$€£"
_WITH_POINT = rf"(?:[1-9]\d{{0,2}}(?:,\d{{3}}){{1,{MAX_GROUPS}}}|\d+)(?:\.\d*)?|\.\d+"
_WITH_COMMA = rf"(?:[1-9]\d{{0,2}}(?:\.\d{{3}}){{1,{MAX_GROUPS}}}|\d+)(?:,\d*)?|,\d+"
_EXPONENT = r"(?:[eE](?:[+-]?\d\d?|-[12]\d\d))?"
_DIGITS = r"[<>≤≥]?=? ?[-+\x{2212}]?[.,]?\d+(?:[.,]\d+)?"
# `predict` reads these too, so they must not pass for unknown words.
_OTHER_FORMS = [
    _DIGITS + _EXPONENT,  # with another minus sign, or among other blanks than spaces
    r"[+-]?[1-9]\d{0,2}(?:[\pZ'\x{2019},]\d{2,3})*[\pZ'\x{2019},]\d{3}(?:[.,]\d*)?",
    r"\(\p{Sc}?[\d.,]+\)|[\d.,]*\d-|[+-]?\p{Sc}\pZ?[\d.,+-]+|[\d.,+-]+\pZ?[\p{Sc}%]",
    r"[\x{ff0b}-\x{ff19}]+|(?:EUR|USD|GBP|CHF|CAD|AUD|JPY|CNY|INR) ?[\d.,+-]+|=\"[\d.,+-]+\"",
    rf"{_DIGITS} ?(?:HH?|LL?|[*↑↓]|\((?:HH?|LL?)\))",
    r"(?:\d+ days?,? )?\d+:[0-5]\d(?::[\d.]+)?|P(?:\d+D)?T[\d.HMS]+",
]


@dataclass(frozen=True)
class ParsedNumbers:
    values: Value  # NaN for any other text
    in_percent: Value
    is_unsupported: Value  # a number that is ambiguous, or in a form that the graph cannot read


def parse_numbers(texts: Value, unit: str, decimal: str | None) -> ParsedNumbers:
    """Read the texts as `read_measurements` does. `unit` may follow a number."""
    unit = "" if unit == PERCENT else unit
    has_point, has_comma = (full_match(texts, _form(e, unit)) for e in (_WITH_POINT, _WITH_COMMA))
    is_number = has_point | has_comma
    if not decimal:  # 1.234 is as a program writes it, but 1,234 could be either
        is_number &= ~(has_point & has_comma & full_match(texts, ".*,.*"))
    by_comma = has_comma & (full_match(texts, ".*[.,].*") if decimal == "comma" else ~has_point)
    digits = _without_symbols(is_number.where(texts, "0"), unit)
    whole, fraction = split(remove(digits, ".", MAX_GROUPS), ",", 2)
    plain = (is_number & by_comma).where(
        join(whole, ".", fraction), remove(digits, ",", MAX_GROUPS)
    )
    in_percent = is_number & full_match(texts, ".*% *")
    values = plain.cast(DOUBLE) / in_percent.where(100.0, 1.0)
    values = (full_match(texts, " *[<≤].*") & (values > 0.0)).where(values / 2.0, values)
    in_other_unit = [rf"{_DIGITS} ?\pL[^\s@]{{0,11}}"] if unit else []
    is_unsupported = matches(texts, [*_OTHER_FORMS, *in_other_unit]) & ~is_number
    return ParsedNumbers(is_number.where(values, np.nan), in_percent, is_unsupported)


def _form(digits: str, unit: str) -> str:
    amount = rf"[+-]?(?:[{CURRENCIES}] ?)?(?:{digits}){_EXPONENT}(?: ?[{CURRENCIES}%])?"
    measured = rf"[{BOUNDS}]?=? ?[+-]?(?:{digits})(?: ?%| ?(?i:{escape(unit)}))?"
    return f" *(?:{amount}|{measured}) *"


def _without_symbols(texts: Value, unit: str) -> Value:
    if unit:
        has_unit = full_match(texts, f".*(?i:{escape(unit)}) *")
        for initial in sorted({unit[0], unit[0].lower(), unit[0].upper()}):
            texts = has_unit.where(split(texts, initial, 1)[0], texts)
    for symbol in f"{BOUNDS}={PERCENT}":
        texts = remove(texts, symbol)
    for symbol in CURRENCIES:
        texts = remove(texts, symbol, most=2)
    # A sign may stand apart from its digits, as in -$ 5.
    return split(join(*words(texts, 2, filler="#")), "#", 1)[0]
