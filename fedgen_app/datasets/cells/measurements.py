"""Parse numbers as laboratories and instruments write them: `<0.40`, `12 kg`, or `45` for 45%."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.arrays import Flags, Numbers
from fedgen_app.datasets.cells.numbers import ParsedNumbers, read_numbers
from fedgen_app.datasets.cells.units import factor_between
from fedgen_app.datasets.columns.parsing import Parsing

PERCENT = "%"
_MEASUREMENT = (
    r"^(?P<bound>[<>≤≥]?)=? ?(?P<number>[-+−]?[\d.,]*\d(?: ?%)?) ?"  # noqa: RUF001
    r"(?P<unit>[^\d\s.,:()<>@+-][^\s@]{0,11})?$"
)
# This matches Excel's ="12", a currency's code, or a flag in brackets.
_WRAPPED = r'^="(.*)"$|^(?:EUR|USD|GBP|CHF|CAD|AUD|JPY|CNY|INR) ?([-+]?\d.*)$| ?\((?:HH?|LL?)\)$'
_LAB_FLAGS = {"H", "L", "HH", "LL", "*", "↑", "↓"}
_ISO_DURATION = r"^P(?:(?P<d>\d+)D)?T(?:(?P<h>\d+)H)?(?:(?P<m>\d+)M)?(?:(?P<s>\d+(?:\.\d+)?)S)?$"
_HOURS = r"^(?:(?P<d>\d+) days?,? )?(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?$"
_NO_UNIT = re.compile(r"st|nd|rd|th|[*↑↓]|[A-Za-z]{3}\d\d.*")  # as in 1st, 12* and 31DEC24


@dataclass(frozen=True)
class Measurements:
    parsed: ParsedNumbers
    censored: Flags  # given as a limit of detection or of the instrument's range
    in_percent: Flags
    unit: str  # that follows most of the numbers


def read_measurements(texts: pa.Array, agreed_unit: str | None = None) -> Measurements:
    """Read `<x` as x / 2, the usual substitute below a detection limit, and `>x` as x."""
    plain = read_numbers(texts)
    point, comma, censored = plain.point, plain.comma, np.zeros(len(texts), dtype=bool)
    in_percent = pc.ends_with(texts, PERCENT).to_numpy(zero_copy_only=False)
    rest, unit = np.flatnonzero(~plain.is_number), ""
    others = pc.replace_substring_regex(texts.take(rest), _WRAPPED, r"\1\2")
    point[rest] = comma[rest] = _parse_durations(others, are_numbers=agreed_unit is not None)
    parts = pc.extract_regex(others, _MEASUREMENT)
    if len(rest := rest[parts.is_valid().to_numpy(zero_copy_only=False)]):
        bounds, numbers, units = parts.drop_null().flatten()
        suffixes = np.array(units.to_pylist(), dtype=object)
        counts = Counter(suffixes[suffixes != ""])
        unit = _dominant_unit(counts, len(rest) + plain.is_number.sum(), agreed_unit or "")
        factors = {each: factor_between(each, unit) or np.nan for each in counts} | {"": 1}
        if not unit and _are_lab_flags(counts, plain.is_number.sum()):
            factors |= dict.fromkeys(counts.keys() & _LAB_FLAGS, 1)
        scales, inner = np.array([factors[each] for each in suffixes]), read_numbers(numbers)
        is_below = pc.is_in(bounds, pa.array(["<", "≤"])).to_numpy(zero_copy_only=False)
        for values, local in ((point, inner.point), (comma, inner.comma)):
            values[rest] = np.where(is_below & (local > 0), local / 2, local) * scales
        censored[rest] = (scales > 0) & pc.not_equal(bounds, "").to_numpy(zero_copy_only=False)
    parsed = ParsedNumbers(point, comma)
    in_percent = in_percent & parsed.is_number
    return Measurements(parsed, censored, in_percent, PERCENT if in_percent.any() else unit)


def read_each_measurement(texts: pa.Array) -> ParsedNumbers:
    """Read limits and a laboratory's flags, but no unit, since that would take the other texts."""
    texts = pc.replace_substring_regex(texts, _WRAPPED, r"\1\2")
    is_below = pc.match_substring_regex(texts, "^[<≤]").to_numpy(zero_copy_only=False)
    parsed = read_numbers(pc.replace_substring_regex(texts, r"^[<>≤≥]=? ?| (HH?|LL?)$|[*↑↓]$", ""))
    halved = (
        np.where(is_below & (each > 0), each / 2, each) for each in (parsed.point, parsed.comma)
    )
    return ParsedNumbers(*halved)


def _dominant_unit(suffixes: Counter[str], cells: int, agreed: str) -> str:
    """Return the unit that most cells have or can be converted to, or "" for none."""
    if agreed and any(factor_between(each, agreed) for each in suffixes):
        return agreed
    unit = max(suffixes, key=suffixes.__getitem__, default="")
    matches = sum(count for each, count in suffixes.items() if factor_between(each, unit))
    # Codes too may end in one of a few letters.
    is_common = matches >= (0.9 if len(unit) == 1 else 1 / 3) * cells
    return unit if is_common and not _NO_UNIT.fullmatch(unit) else ""


def _are_lab_flags(suffixes: Counter[str], plain: int) -> bool:
    """Tell whether suffixes are a laboratory's high and low flags, and not the ends of codes."""
    flagged = sum(suffixes[each] for each in _LAB_FLAGS)
    return bool(plain or len(suffixes) > 1) and flagged >= 0.9 * suffixes.total()


def _parse_durations(texts: pa.Array, are_numbers: bool) -> Numbers:
    """Parse durations. Unless the texts `are_numbers`, h:mm:ss within a day is a time of day."""
    for pattern, minimum in ((_ISO_DURATION, 0), (_HOURS, 0 if are_numbers else 25 * 3600)):
        if (parts := pc.extract_regex(texts, pattern)).null_count < len(texts):
            groups = [each.cast(pa.string()) for each in parts.flatten()]
            fields = [pc.binary_join_element_wise("0", each, "") for each in groups]  # "" is 0
            amounts = [each.cast(pa.float64()).to_numpy(zero_copy_only=False) for each in fields]
            seconds = np.dot([86_400, 3600, 60, 1], amounts)
            if np.nanmax(seconds) >= minimum:
                return seconds
    return np.full(len(texts), np.nan)


def typical_magnitude(values: Numbers) -> float | None:
    """Return the decimal logarithm of the median of the distinct, non-zero absolute values."""
    magnitudes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(np.log10(magnitudes[len(magnitudes) // 2])) if len(magnitudes) else None


def to_agreed_scale(values: Numbers, in_percent: Flags, parsing: Parsing) -> Numbers:
    """Convert `45%`, `45` and `0.45` to the scale that the training sites agreed on."""
    agreed = parsing.magnitude
    # Numbers with a percent sign have been divided by 100 already.
    unscaled = ~in_percent if parsing.unit == PERCENT else in_percent
    if agreed is None or (local := typical_magnitude(values[unscaled])) is None:
        return values
    if parsing.unit == PERCENT:
        is_0_to_100 = local - agreed > 1 or (agreed <= 0 and local > np.log10(1.5))
        return np.where(unscaled & is_0_to_100, values / 100, values)
    return np.where(unscaled & (agreed - local > 1 or agreed > 0), (values * 100).round(10), values)
