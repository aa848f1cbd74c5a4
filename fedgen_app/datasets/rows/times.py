"""Read each row's time from the one or several columns of `data.time`."""

import numpy as np

from fedgen_app.common.arrays import Numbers
from fedgen_app.common.normalize import column_key
from fedgen_app.datasets.cells.dates import from_calendar
from fedgen_app.datasets.cells.profile import holds_dates
from fedgen_app.datasets.cells.zones import to_utc
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.table import DAY

# The seconds in an hour, a minute and a second, and the most of each that a clock shows.
CLOCK = ((3600, 24), (60, 59), (1, 61))
ADVICE = (
    "does not fit its place in data.time. List the year, month, day, hour, minute and second, in "
    "that order and as far as they go. One column may hold the date, and one the time of day."
)


def read_times(file: SiteFile) -> Numbers:
    """Return the times in seconds if they are dates, and otherwise the column's own numbers."""
    return file.cached("times", lambda: _times(file))


def has_dates(file: SiteFile) -> bool:
    """Tell whether the times are seconds since 1970, and not numbers of the user's own."""
    names = file.data.time
    return len(names) > 1 or any(_holds_dates(file, name) for name in names)


def _times(file: SiteFile) -> Numbers:
    names = file.data.time
    for name in names:
        file.require(name, "data.time")
    dates = [name for name in names if _holds_dates(file, name)]
    numbers = [name for name in names if name not in dates]
    if len(names) == 1:
        return file.read(names[0], "date" if dates else "number")
    # The parts are those of one local time, so only their sum is moved to UTC.
    if dates:
        # A bare time of day is the smaller, whichever is listed first.
        stamps = [file.column(name).dates(in_utc=False) for name in dates]
        day, *clocks = sorted(stamps, key=lambda each: -np.nan_to_num(np.abs(each)).max())
        times = day - day % DAY + clocks[0] % DAY if clocks else day
    else:
        parts, numbers = [file.read(name, "number") for name in numbers[:3]], numbers[3:]
        times = from_calendar(parts)
        if (impossible := np.isnan(times) & ~np.isnan(np.sum(parts, axis=0))).any():
            file.column(names[0]).refuse(impossible, ADVICE)
    for name, (seconds, maximum) in zip(numbers, CLOCK, strict=False):
        values = file.read(name, "number")
        if (impossible := (values < 0) | (values > maximum)).any():
            file.column(name).refuse(impossible, ADVICE)
        times = times + values * seconds
    return to_utc(times, zone) if (zone := file.reading.time_zone) else times


def _holds_dates(file: SiteFile, name: str) -> bool:
    declared = {column_key(each): kind for each, kind in file.data.types.items()}
    if kind := declared.get(column_key(name)):
        return kind in ("date", "category", "text")
    return holds_dates(file.column(name))
