"""Convert local times, whose clock repeats an hour in autumn, to seconds since 1970 in UTC."""

import zoneinfo
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.arrays import Numbers

# There is one zone for each rule of daylight saving time that many people live under.
COMMON_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "America/New_York", "America/Santiago"),
    *("Australia/Sydney", "Pacific/Auckland", "Africa/Cairo", "Asia/Jerusalem"),
)


def to_utc(local: Numbers, zone: str) -> Numbers:
    """Convert a column of local times. The order of its rows tells the repeated hours apart."""
    whole = np.floor(np.nan_to_num(local))
    timestamps = pa.array(whole.astype("datetime64[s]"))
    first, second = (
        pc.assume_timezone(timestamps, zone, ambiguous=choice, nonexistent="latest")
        .cast(pa.int64())
        .to_numpy()
        + (local - whole)
        for choice in ("earliest", "latest")
    )
    repeated = np.flatnonzero(first < second)
    is_newest_first = (np.diff(local) < 0).sum() > (np.diff(local) > 0).sum()
    for run in np.split(repeated, np.flatnonzero(np.diff(repeated) > 1) + 1):
        rows = run[::-1] if is_newest_first else run
        steps = np.diff(local[rows])
        if (steps < 0).any():
            later = rows[(steps < 0).argmax() + 1 :]
        else:  # hourly readings show one time twice
            later = rows[(len(rows) + 1) // 2 :] if not steps.any() else rows[:0]
        first[later] = second[later]
    return first


def zone_where_ambiguous(local: Numbers) -> str | None:
    """Return a time zone in which every one of these local times comes twice, if there is one."""
    if not (len(local) and 0 < local.min() <= local.max() < 2**32):
        return None
    times = [datetime.fromtimestamp(each, UTC) for each in np.unique(local)[:1000].tolist()]
    for zone in map(zoneinfo.ZoneInfo, COMMON_ZONES):
        moments = (each.replace(tzinfo=zone) for each in times)
        if all(each.timestamp() < each.replace(fold=1).timestamp() for each in moments):
            return zone.key
    return None
