"""Find sentinel values: codes such as -9999 or 1900-01-01 that stand for a missing value."""

import re
from collections.abc import Callable
from itertools import compress, takewhile

import numpy as np

from fedgen_app.common.arrays import Indices, Numbers
from fedgen_app.datasets.table import DAY

VALUES_EXAMINED = 5  # at each end: there may be several codes, and typos beyond them
MIN_REPEATS, MIN_OTHERS, MAX_CODES = 5, 10, 20
# A sentinel needs these gaps from the other values, in multiples of their spread.
GAP_IF_REPEATED, GAP_IF_UNUSUAL, GAP_IF_RARE = 1, 5, 10
_COMMON_SENTINEL = re.compile(
    r"-?(9{1,9}[78]?(\.9+)?|([5-8])\3{2,8}(\.\3+)?)|-[178]|-10{2,}|-[78]{2}"
)
_INTEGER_LIMITS = {255, -127, -128} | {
    sign * (2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1) for sign in (1, -1)
}
# Where a cell is read alone, these are sentinels if they lie far from the training mean: by so many
# standard deviations below or above it. Real values have long tails, but mostly upwards.
NINES = (-99.0, *(sign * (10.0**digits - 1) for digits in range(3, 10) for sign in (-1, 1)))
FAR, FAR_ABOVE = 6, 30
_PLAUSIBLE_DATES = np.array(["1901-01-02", "2099-01-01"], "datetime64[s]").astype(float)


def is_common_number(value: float) -> bool:
    """Tell whether people or programs commonly write this number for "no value"."""
    is_limit = abs(value) >= 1e19 or value in _INTEGER_LIMITS
    return is_limit or bool(_COMMON_SENTINEL.fullmatch(f"{value:.12g}"))


def is_common_date(seconds: float) -> bool:
    return abs(seconds) < DAY or not _PLAUSIBLE_DATES[0] < seconds < _PLAUSIBLE_DATES[1]


def distinct_values(values: Numbers) -> tuple[Numbers, Indices]:
    """Return the distinct numbers in order, and how often each occurs."""
    ordered = np.sort(values)
    ordered = ordered[: ordered.searchsorted(np.nan)]
    starts = np.ones(len(ordered) + 1, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:-1])
    edges = starts.nonzero()[0]
    return ordered[edges[:-1]], edges[1:] - edges[:-1]


def find_sentinels(
    distinct: Numbers, counts: Indices, is_common: Callable[[float], bool] = is_common_number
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
    # The spread of the others leaves out their far end, which may be sentinels or typos too.
    trim = min(max(size // 20, VALUES_EXAMINED), (size - 2) // 5)
    inner = float(distinct[-1 - max(trim, ends)] - distinct[max(trim, ends)])
    widest_end = max(lowest[-1] - lowest[0], highest[0] - highest[-1])
    if widest_end < inner and not lowest[0] < 0 <= lowest[-1]:
        return []  # as for most columns, no gap is wide enough
    found: list[float] = []
    for step, values, opposite in ((1, lowest, highest), (-1, highest, lowest)):
        codes = 0 if size > MAX_CODES else len(list(takewhile(is_common, opposite[:ends])))
        other_end = float(distinct[::-step][max(trim, codes)])
        for last in range(ends):
            gap = abs(values[last + 1] - values[last])
            spread = step * (other_end - values[last + 1])
            if step == 1 and values[last] < 0 <= values[last + 1] and size > MAX_CODES:
                # The only negative value needs less of a gap: a few of the usual steps.
                spread = min(spread, float(distinct[last + 6]) - values[last + 1])
            if not 0 < spread <= gap:
                continue
            repeats = counts[::step][: last + 1].tolist()
            is_sentinel = [
                _is_sentinel(value, count, gap / spread, size - last - 1, is_common)
                for value, count in zip(values, repeats, strict=False)
            ]
            # A repeated value further out that is not a sentinel shows that the tail is real.
            if all(compress(is_sentinel, (count >= MIN_REPEATS for count in repeats))):
                found += compress(values, is_sentinel)
    return sorted(set(found))


def _is_sentinel(
    value: float, count: int, gap: float, others: int, is_common: Callable[[float], bool]
) -> bool:
    if not is_common(value):
        return count >= MIN_REPEATS and others >= MIN_OTHERS and gap >= GAP_IF_UNUSUAL
    if count >= MIN_REPEATS:
        return gap >= GAP_IF_REPEATED
    return gap >= (GAP_IF_RARE if others < MIN_OTHERS else GAP_IF_UNUSUAL / 2)


def _is_nines(value: float) -> bool:
    return not f"{value:.12g}".strip("-9.")
