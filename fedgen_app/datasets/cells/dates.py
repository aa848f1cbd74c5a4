"""Dates and times, as seconds since 1970. One with an offset is moved to UTC."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain

import numpy as np
from numpy.typing import NDArray

DAY = 86_400
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for length in (3, 4, None)
}
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_CLOCK = (
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?"
)
_STAMP = re.compile(rf"(?:(.*?)(?:t|,? |, at ))??{_CLOCK}", re.ASCII)
_DAY = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}([-/., ]+){_PART}[-/., ]+{_PART}\.?",
    re.ASCII,
)
_LIKE_ISO = re.compile(r"\d\d-\d\d-\d\d")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)", re.ASCII)
_MONTH_ONLY = re.compile(r"((?:19|20)\d\d)-(\d\d)", re.ASCII)
_SERIAL = re.compile(r"[1-7]\d{4}([.,]\d+)?", re.ASCII)  # a spreadsheet's day, from 1927 on
SERIAL_OF_1970 = 25_569
ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class Readings:
    """Each text's value under each order of day, month and year, or NaN."""

    by_order: dict[str, NDArray[np.float64]]
    like_iso: bool  # as 24-01-31 is

    @property
    def is_date(self) -> NDArray[np.bool_]:
        return np.logical_or.reduce([~np.isnan(each) for each in self.by_order.values()])

    def orders_that_fit(self) -> list[str]:
        """Those that read the most texts. A short year seldom comes first, except with dashes."""
        read = {order: int((~np.isnan(values)).sum()) for order, values in self.by_order.items()}
        best = [order for order in ORDERS if read[order] == max(read.values())]
        return [order for order in best if order != "ymd" or self.like_iso] or best


def read_dates(texts: Sequence[str]) -> Readings:
    values = np.full((len(texts), len(ORDERS)), np.nan)
    days: dict[str, list[float]] = {"": [0.0] * len(ORDERS)}  # a bare time of day has none
    for index, text in enumerate(texts):
        day, seconds = _split_clock(" ".join(text.lower().split()))
        if day not in days:
            days[day] = _read_day(day)
        values[index] = [each + seconds for each in days[day]]
    return Readings(dict(zip(ORDERS, values.T, strict=True)), any(map(_LIKE_ISO.fullmatch, days)))


def from_calendar(parts: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """From the year, the month and perhaps the day. NaN where there is no such date."""
    year, month, day = chain(parts, [np.ones_like(parts[0])] * (3 - len(parts)))
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype("datetime64[M]")
    first, after = (each.astype("datetime64[D]").astype(float) for each in (months, months + 1))
    return np.where(valid & (first + day <= after), (first + day - 1) * DAY, np.nan)


def _split_clock(text: str) -> tuple[str, float]:
    if not (match := _STAMP.fullmatch(text)):
        return text or "none", 0.0
    day, hour, minute, second, half, sign, offset_hours, offset_minutes = match.groups("")
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    if int(hour) > 24 or int(minute) > 59:
        return day, np.nan
    offset = int(offset_hours or 0) * 3600 + int(offset_minutes or 0) * 60
    seconds = hours * 3600 + int(minute) * 60 + float(second.replace(",", ".") or 0)
    return day, seconds + (offset if sign == "-" else -offset)


def _read_day(text: str) -> list[float]:
    if _SERIAL.fullmatch(text):
        return [round((float(text.replace(",", ".")) - SERIAL_OF_1970) * DAY)] * len(ORDERS)
    if match := _COMPACT.fullmatch(text) or _MONTH_ONLY.fullmatch(text):
        return [_midnight([*match.groups(), "1"][:3], "ymd")] * len(ORDERS)
    if not (match := _DAY.fullmatch(text)):
        return [np.nan] * len(ORDERS)
    first, separator, second, third = match.groups()
    orders: Iterable[str] = ORDERS
    if len(first) == 4 and first.isdigit():
        orders = ["ymd"] * len(ORDERS)
    elif first.isalpha():
        orders = ["mdy"] * len(ORDERS)
    elif second.isalpha() or separator.startswith("."):  # no custom puts the month first here
        orders = ["dmy", "dmy", "dmy" if len(third) == 4 else "ymd"]
    return [_midnight([first, second, third], order) for order in orders]


def _midnight(parts: Sequence[str], order: str) -> float:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    try:
        century = {4: 0, 2: 2000 if int(year) < 69 else 1900}[len(year)]
        when = date(century + int(year), _MONTHS.get(month) or int(month), int(day))
    except (KeyError, ValueError):
        return np.nan
    return (when - date(1970, 1, 1)).days * DAY
