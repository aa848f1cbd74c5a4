"""Convert pandas' periods to the times at which they start, without importing pandas."""

import re

import numpy as np
import pyarrow as pa

MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
MONTHS_IN = {"Y": 12, "Q": 3, "M": 1}
NUMPY_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
BEFORE_PANDAS_2_2 = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}
FIRST_WEEK = -10  # week 0 of W-SUN starts this many days from the epoch


def period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    """Convert ordinals to timestamps, at a `frequency` such as `M`, `Q-MAR` or `15min`."""
    # A multiple lengthens a period, but does not change how its start is counted.
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    unit = BEFORE_PANDAS_2_2.get(unit, unit)
    counts = ordinals.fill_null(0).to_numpy()
    if unit in MONTHS_IN:
        # A fiscal year is named after the calendar year in which it ends.
        starts = (counts * MONTHS_IN[unit] + MONTHS.index(end or "DEC") - 11).astype("M8[M]")
    elif unit == "W":
        starts = (counts * 7 + FIRST_WEEK + WEEKDAYS.index(end or "SUN")).astype("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64(0, "D"), counts)
    else:
        starts = counts.astype(f"M8[{NUMPY_UNITS[unit]}]")
    missing = ordinals.is_null().to_numpy(zero_copy_only=False)
    return pa.array(starts.astype("M8[us]"), mask=missing)
