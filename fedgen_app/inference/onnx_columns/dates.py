"""Parse dates that are given as strings, into seconds since 1970."""

import numpy as np

from fedgen_app.datasets.table import DAY
from fedgen_app.inference.onnx_columns.graph import DOUBLE, INT64, STRING, Value
from fedgen_app.inference.onnx_columns.strings import full_match, join, remove, split, words

DAYS_TO_1970 = 719_468  # from the first of March in the year 0
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?"
_YEAR_FIRST = r"\d{4}(?:-\d\d?-|/\d\d?/|\.\d\d?\.)\d\d?"
_DOTTED = r"\d\d?\.\d\d?\.\d{4}"  # no locale puts the month first here
_YEAR_LAST = r"\d\d?(?:-\d\d?-|/\d\d?/)\d{4}"


def parse_dates(texts: Value, order: str | None) -> tuple[Value, Value]:
    """Return the seconds, or NaN, and flag the texts in a format that the graph can read."""

    texts = _as_iso(texts)

    def have_format(day: str) -> Value:
        return full_match(texts, f" *{day}(?:[T ]{_TIME})? *")

    year_first, is_dotted = have_format(_YEAR_FIRST), have_format(_DOTTED)
    is_readable = year_first | is_dotted
    if order in ("dmy", "mdy"):
        is_readable |= have_format(_YEAR_LAST)
    before, after = split(is_readable.where(texts, "0-0-0"), "T", 2)
    date, time = words(join(before, " ", after), 2, filler="0")
    for separator in "/.":
        first_part, second_part, third_part = split(date, separator, 3)
        date = join(first_part, "-", second_part, "-", third_part)
    first, second, third = (each.cast(INT64) for each in split(date, "-", 3))
    month, day = second, year_first.where(third, first)
    if order == "mdy":
        keeps_order = year_first | is_dotted
        month, day = keeps_order.where(month, day), keeps_order.where(day, month)
    days = _days(year_first.where(first, third), month, day)
    return days * float(DAY) + _seconds(time), is_readable


def _as_iso(texts: Value) -> Value:
    """Rewrite 20241231, a month alone and a time of day alone."""
    [word] = words(texts, 1, filler="0")
    is_compact = full_match(texts, r" *(?:19|20)\d{6}(?:\.0)? *")
    number = is_compact.where(word, "0").cast(DOUBLE).cast(INT64)
    parts = number / 10_000, (number / 100).apply("Mod", 100), number.apply("Mod", 100)
    year, month, day = (each.cast(STRING) for each in parts)
    texts = is_compact.where(join(year, "-", month, "-", day), texts)
    texts = full_match(texts, r" *(?:19|20)\d\d-\d\d *").where(join(word, "-01"), texts)
    on_first_day = join(texts.graph.constant("1970-01-01 "), word)
    return full_match(texts, f" *{_TIME} *").where(on_first_day, texts)


def _days(year: Value, month: Value, day: Value) -> Value:
    """Count the days since 1970, or give NaN if there is no such date."""
    months = year * 12 + month - 3
    days = _first_day(months) + day - 1
    exists = (year > 0) & (month > 0) & (month < 13) & (day > 0) & (days < _first_day(months + 1))
    return exists.where(days.cast(DOUBLE), np.nan)


def _first_day(months: Value) -> Value:
    """Years start in March here, so that a leap day comes last. Division drops the remainder."""
    years = months / 12
    leap_days = years / 4 - years / 100 + years / 400
    return years * 365 + leap_days + ((months - years * 12) * 153 + 2) / 5 - DAYS_TO_1970


def _seconds(time: Value) -> Value:
    """Return a time of day in UTC."""
    time, ahead = split(remove(time, "Z"), "+", 2)
    time, behind = split(time, "-", 2)
    return _clock(time) - _clock(ahead) + _clock(behind)


def _clock(time: Value) -> Value:
    zero = time.graph.constant("0")
    hours, minutes, seconds = (join(zero, each).cast(DOUBLE) for each in split(time, ":", 3))
    total = hours * 3600.0 + minutes * 60.0 + seconds
    return ((hours > 24.0) | (minutes > 59.0)).where(np.nan, total)
