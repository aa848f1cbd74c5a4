"""Parse dates and times as seconds since 1970. A time with an offset is converted to UTC."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.arrays import Flags, Numbers
from fedgen_app.datasets.table import DAY

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_NAMES.split(), start=1)
    for length in (3, 4, None)
}
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_TIME = (
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?"
)
_TIMESTAMP = re.compile(rf"(?:(.*?)(?:t|,? |, at ))??{_TIME}", re.ASCII)
_DAY = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}([-/., ]+){_PART}[-/., ]+{_PART}\.?",
    re.ASCII,
)
_LIKE_ISO = re.compile(r"\d\d-\d\d-\d\d")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)", re.ASCII)
_MONTH_ONLY = re.compile(r"((?:19|20)\d\d)-(\d\d)", re.ASCII)
_SERIAL = re.compile(r"[1-7]\d{4}([.,]\d+)?", re.ASCII)  # a spreadsheet's day, from 1927 on
SERIAL_OF_1970 = 25_569
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$"
_ZONED = re.compile(
    r":\d\d(?:[.,]\d+)? ?(?:[ap]\.?m\.? ?)?(?:z|utc|gmt|[+-]\d\d:?(?:\d\d)?)+$", re.I
)
# These rewrite the formats of SAS and web servers, cameras and DB2, East Asia, and monthly tables.
_REWRITES = [
    (re.compile(r"(\d\d?)/?([a-z]{3})/?(\d{4}|\d\d)(?::|$| )"), r"\1-\2-\3 "),
    (
        re.compile(r"(\d{4})[-:]?(\d\d)[-:]?(\d\d)[-_t ](\d\d)[-.:]?(\d\d)[-.:]?(\d\d)"),
        r"\1-\2-\3 \4:\5:\6",
    ),
    (re.compile(r"(\d\d?)/(\d{4})$"), r"\2-\1-01"),
    (re.compile(r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일] ?"), r"\1-\2-\3 "),
    (re.compile(r"([a-z]{3,9})[ -](\d{4})$"), r"1 \1 \2"),
]
PIVOT_YEAR = 2068  # as in POSIX
ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class ParsedDates:
    """Hold each text's value under each order of day, month and year, or NaN."""

    by_order: dict[str, Numbers]
    like_iso: bool  # as 24-01-31 is

    @property
    def is_date(self) -> Flags:
        return np.logical_or.reduce([~np.isnan(each) for each in self.by_order.values()])

    def best_orders(self) -> list[str]:
        """Return the orders that parse the most texts."""
        counts = {order: int((~np.isnan(values)).sum()) for order, values in self.by_order.items()}
        best = [order for order in ORDERS if counts[order] == max(counts.values())]
        # A short year seldom comes first, except with dashes.
        return [order for order in best if order != "ymd" or self.like_iso] or best


def read_date_column(texts: pa.Array, pivot_year: int | None = None) -> ParsedDates:
    """Read dates as `read_dates` does, but let pyarrow parse those in ISO 8601."""
    is_iso = pc.match_substring_regex(texts, _ISO).to_numpy(zero_copy_only=False)
    values = np.full((len(ORDERS), len(texts)), np.nan)
    with suppress(pa.ArrowInvalid):
        timestamps = texts.filter(is_iso).cast(pa.timestamp("us"))
        values[:, is_iso] = timestamps.cast(pa.int64()).to_numpy() / 1e6
    if not (rest := np.isnan(values[0])).any():
        return ParsedDates(dict(zip(ORDERS, values, strict=True)), like_iso=False)
    others = read_dates(texts.filter(rest).to_pylist(), pivot_year)
    values[:, rest] = [others.by_order[order] for order in ORDERS]
    return ParsedDates(dict(zip(ORDERS, values, strict=True)), others.like_iso)


def has_offset(text: str) -> bool:
    return bool(_ZONED.search(text))


def read_dates(texts: Sequence[str], pivot_year: int | None = None) -> ParsedDates:
    """Parse dates in any common format. `pivot_year` is the last year that two digits can mean."""
    values = np.full((len(texts), len(ORDERS)), np.nan)
    days: dict[str, list[float]] = {"": [0.0] * len(ORDERS)}  # a bare time of day has none
    for index, text in enumerate(texts):
        day, seconds = _split_time(_normalize_format(" ".join(text.lower().split())))
        if day not in days:
            days[day] = _read_day(day, pivot_year or PIVOT_YEAR)
        values[index] = [each + seconds for each in days[day]]
    like_iso = any(map(_LIKE_ISO.fullmatch, days))
    return ParsedDates(dict(zip(ORDERS, values.T, strict=True)), like_iso)


def from_calendar(parts: Sequence[Numbers]) -> Numbers:
    """Convert year, month and an optional day to seconds, or to NaN if there is no such date."""
    year, month, day = [*parts, np.ones_like(parts[0])][:3]
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype("datetime64[M]")
    first, after = (each.astype("datetime64[D]").astype(float) for each in (months, months + 1))
    return np.where(valid & (first + day <= after), (first + day - 1) * DAY, np.nan)


def from_epoch(values: Numbers) -> Numbers | None:
    """Return seconds if the numbers are Unix times from 1995 to 2046, in any usual unit."""
    present = values[values > 0]
    for unit in (1, 1e3, 1e6, 1e9) if len(present) else ():
        if 8e8 * unit < present.min() <= present.max() < 2.4e9 * unit:
            return values / unit
    return None


def _normalize_format(text: str) -> str:
    for pattern, replacement in _REWRITES:
        if match := pattern.match(text):
            return (match.expand(replacement) + text[match.end() :]).strip()
    return text


def _split_time(text: str) -> tuple[str, float]:
    if not (match := _TIMESTAMP.fullmatch(text)):
        return text or "none", 0.0
    day, hour, minute, second, am_pm, sign, offset_hours, offset_minutes = match.groups("")
    hours = int(hour) % 12 + 12 * (am_pm == "p") if am_pm else int(hour)
    if int(hour) > 24 or int(minute) > 59:
        return day, np.nan
    offset = int(offset_hours or 0) * 3600 + int(offset_minutes or 0) * 60
    seconds = hours * 3600 + int(minute) * 60 + float(second.replace(",", ".") or 0)
    return day, seconds + (offset if sign == "-" else -offset)


def _read_day(text: str, pivot_year: int) -> list[float]:
    if _SERIAL.fullmatch(text):
        return [round((float(text.replace(",", ".")) - SERIAL_OF_1970) * DAY)] * len(ORDERS)
    if match := _COMPACT.fullmatch(text) or _MONTH_ONLY.fullmatch(text):
        return [_day_to_seconds([*match.groups(), "1"][:3], "ymd", pivot_year)] * len(ORDERS)
    if not (match := _DAY.fullmatch(text)):
        return [np.nan] * len(ORDERS)
    first, separator, second, third = match.groups()
    orders: Iterable[str] = ORDERS
    if len(first) == 4 and first.isdigit():
        orders = ["ymd"] * len(ORDERS)
    elif first.isalpha():
        orders = ["mdy"] * len(ORDERS)
    elif second.isalpha() or separator.startswith("."):  # no locale puts the month first here
        orders = ["dmy", "dmy", "dmy" if len(third) == 4 else "ymd"]
    return [_day_to_seconds([first, second, third], order, pivot_year) for order in orders]


def _day_to_seconds(parts: Sequence[str], order: str, pivot_year: int) -> float:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    try:
        whole_year = {4: int(year), 2: pivot_year - (pivot_year - int(year)) % 100}[len(year)]
        when = date(whole_year, _MONTHS.get(month) or int(month), int(day))
    except (KeyError, ValueError):
        return np.nan
    return (when - date(1970, 1, 1)).days * DAY
