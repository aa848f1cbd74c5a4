"""Numbers as laboratories and instruments write them: `<0.40`, `12 kg`, or `45` for 45%."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgen_app.datasets.cells.numbers import Readings, read_numbers
from fedgen_app.datasets.parsing import Parsing

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]

PERCENT = "%"
_MEASUREMENT = (
    r"^(?P<bound>[<>≤≥]?)=? ?(?P<number>[-+−]?[\d.,]*\d(?: ?%)?) ?"  # noqa: RUF001
    r"(?P<unit>[^\d\s.,:()<>@+-][^\s@]{0,11})?$"
)
_ORDINAL = re.compile("st|nd|rd|th")


@dataclass(frozen=True)
class Measurements:
    readings: Readings
    censored: Flags  # given as a limit of detection or of the instrument's range
    in_percent: Flags
    unit: str  # that follows most of the numbers


def read_measurements(texts: pa.Array, agreed_unit: str = "") -> Measurements:
    """Read `<x` as x / 2, the usual substitute below a detection limit, and `>x` as x."""
    plain = read_numbers(texts)
    point, comma, censored = plain.point, plain.comma, np.zeros(len(texts), dtype=bool)
    in_percent = pc.ends_with(texts, PERCENT).to_numpy(zero_copy_only=False)
    rest, unit = np.flatnonzero(~plain.is_number), ""
    parts = pc.extract_regex(texts.take(rest), _MEASUREMENT)
    if len(rest := rest[parts.is_valid().to_numpy(zero_copy_only=False)]):
        bounds, numbers, units = parts.drop_null().flatten()
        suffixes = np.array(units.to_pylist(), dtype=object)
        unit, times = [*Counter(suffixes[suffixes != ""]).most_common(1), ("", 0)][0]
        # Codes too may end in one of a few letters.
        needed = (0.9 if len(unit) == 1 else 1 / 3) * (len(rest) + plain.is_number.sum())
        if _ORDINAL.fullmatch(unit) or times < needed:
            unit = agreed_unit if agreed_unit in suffixes else ""
        fits, inner = (suffixes == "") | (suffixes == unit), read_numbers(numbers)
        is_below = pc.is_in(bounds, pa.array(["<", "≤"])).to_numpy(zero_copy_only=False)
        for values, own in ((point, inner.point), (comma, inner.comma)):
            values[rest[fits]] = np.where(is_below & (own > 0), own / 2, own)[fits]
        censored[rest] = fits & pc.not_equal(bounds, "").to_numpy(zero_copy_only=False)
    readings = Readings(point, comma)
    in_percent = in_percent & readings.is_number
    return Measurements(readings, censored, in_percent, PERCENT if in_percent.any() else unit)


def typical_magnitude(values: Numbers) -> float | None:
    """Return the decimal logarithm of the middle one of the sizes that occur."""
    sizes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    return float(np.log10(sizes[len(sizes) // 2])) if len(sizes) else None


def in_agreed_percent(values: Numbers, in_percent: Flags, parsing: Parsing) -> Numbers:
    """Bring `45%`, `45` and `0.45` to the one of them that the training sites agreed on."""
    usual = parsing.magnitude
    # Numbers with a percent sign have been divided by 100 already.
    doubtful = ~in_percent if parsing.unit == PERCENT else in_percent
    if usual is None or (own := typical_magnitude(values[doubtful])) is None:
        return values
    if parsing.unit == PERCENT:
        are_points = own - usual > 1 or (usual <= 0 and own > np.log10(1.5))
        return np.where(doubtful & are_points, values / 100, values)
    return np.where(doubtful & (usual - own > 1 or usual > 0), (values * 100).round(10), values)
