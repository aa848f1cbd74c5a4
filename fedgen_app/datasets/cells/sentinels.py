"""Sentinel values: codes such as -9999 or 1900-01-01 that stand for a missing reading."""

import re
from collections.abc import Callable
from itertools import compress, takewhile

import numpy as np
from numpy.typing import NDArray

from fedgen_app.datasets.table import DAY

Numbers = NDArray[np.float64]

VALUES_EXAMINED = 5  # at each end: there may be several codes, and slips beyond them
FEWEST_REPEATS, FEWEST_OTHERS, MOST_CODES = 5, 10, 20
# The gap between a sentinel and the other values, in multiples of their spread.
GAP_IF_REPEATED, GAP_IF_UNUSUAL, GAP_IF_RARE = 1, 5, 10
_CUSTOMARY = re.compile(r"-?(9{1,9}[78]?(\.9+)?|([5-8])\3{2,8}(\.\3+)?)|-[178]|-10{2,}|-[78]{2}")
_INTEGER_LIMITS = {255, -127, -128} | {
    sign * (2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1) for sign in (1, -1)
}
_CUSTOMARY_YEARS = np.array(["1901-01-02", "2099-01-01"], "datetime64[s]").astype(float)


def is_customary_number(value: float) -> bool:
    """Tell whether people or programs commonly write this number for "no value"."""
    return (
        abs(value) >= 1e19
        or value in _INTEGER_LIMITS
        or bool(_CUSTOMARY.fullmatch(f"{value:.12g}"))
    )


def is_customary_date(seconds: float) -> bool:
    return abs(seconds) < DAY or not _CUSTOMARY_YEARS[0] < seconds < _CUSTOMARY_YEARS[1]


def distinct_values(values: Numbers) -> tuple[Numbers, NDArray[np.intp]]:
    """Return the different numbers in order, and how often each occurs."""
    ordered = np.sort(values)
    ordered = ordered[: ordered.searchsorted(np.nan)]
    starts = np.ones(len(ordered) + 1, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:-1])
    places = starts.nonzero()[0]
    return ordered[places[:-1]], places[1:] - places[:-1]


def find_sentinels(
    distinct: Numbers,
    counts: NDArray[np.intp],
    is_customary: Callable[[float], bool] = is_customary_number,
) -> list[float]:
    """Return the values at either end that lie far from the rest, and repeat or look like codes.

    A far value that does neither is an outlier, which robust scaling deals with.
    """
    size = len(distinct)
    if size < 3:
        return [each for each in distinct.tolist() if abs(each) >= 999 and _is_nines(each)]
    if size == 3 and distinct[0] + distinct[2] == 2 * distinct[1]:  # a scale such as -1, 0, 1
        return []
    ends = min(VALUES_EXAMINED, size - 2)
    lowest, highest = distinct[: ends + 1].tolist(), distinct[: -ends - 2 : -1].tolist()
    # The spread of the others leaves out their far end, which may be sentinels or slips too.
    trim = min(max(size // 20, VALUES_EXAMINED), (size - 2) // 5)
    inner = float(distinct[-1 - max(trim, ends)] - distinct[max(trim, ends)])
    if (
        max(lowest[-1] - lowest[0], highest[0] - highest[-1]) < inner
        and not lowest[0] < 0 <= lowest[-1]
    ):
        return []  # as for most columns, no gap is wide enough
    found: list[float] = []
    for step, values, opposite in ((1, lowest, highest), (-1, highest, lowest)):
        codes = 0 if size > MOST_CODES else len(list(takewhile(is_customary, opposite[:ends])))
        other_end = float(distinct[::-step][max(trim, codes)])
        for last in range(ends):
            gap, spread = (
                abs(values[last + 1] - values[last]),
                step * (other_end - values[last + 1]),
            )
            if step == 1 and values[last] < 0 <= values[last + 1] and size > MOST_CODES:
                # The only negative value needs less of a gap: a few of the usual steps.
                spread = min(spread, float(distinct[last + 6]) - values[last + 1])
            if not 0 < spread <= gap:
                continue
            times = counts[::step][: last + 1].tolist()
            verdicts = [
                _is_sentinel(value, count, gap / spread, size - last - 1, is_customary)
                for value, count in zip(values, times, strict=False)
            ]
            if all(
                is_one or count < FEWEST_REPEATS
                for is_one, count in zip(verdicts, times, strict=True)
            ):
                found += compress(values, verdicts)
    return sorted(set(found))


def _is_sentinel(
    value: float, count: int, gap: float, others: int, is_customary: Callable[[float], bool]
) -> bool:
    if not is_customary(value):
        return count >= FEWEST_REPEATS and others >= FEWEST_OTHERS and gap >= GAP_IF_UNUSUAL
    if count >= FEWEST_REPEATS:
        return gap >= GAP_IF_REPEATED
    return gap >= (GAP_IF_RARE if others < FEWEST_OTHERS else GAP_IF_UNUSUAL / 2)


def _is_nines(value: float) -> bool:
    return not f"{value:.12g}".strip("-9.")
