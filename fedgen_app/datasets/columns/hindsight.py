"""Find the columns of an event log that were filled in after the events that carry them.

An export writes a case's attributes on all its events as they stand on that day, so an end date or
a final status seems known from the first event. A running case would not have them yet.
"""

from functools import cached_property, partial

import numpy as np

from fedgen_app.common.arrays import Array, Indices
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.columns.parsing import LENIENT
from fedgen_app.datasets.columns.profiles import ColumnProfile
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.rows.traces import END_QUANTILE, MIN_TRACES

FUTURE_SHARE = 0.05  # of a column's dates
SAME_RANKS = 0.98  # Spearman's correlation, from which a number restates another
SETTLED = 0.95  # Goodman and Kruskal's lambda, from which one category restates another
CASES_PER_VALUE = 10
# Values mark the running cases if they are so many times as common there, by a log likelihood
# ratio of so much, and together fill such a share of them.
RATIO, MIN_LOG_RATIO, RUNNING_SHARE = 2.5, 8, 0.25
REPEATED_SHARE = 0.5  # of the cases that have a value
QUICKEST = 0.1  # of the finished cases, at least


class Hindsight:
    def __init__(self, timeline: Timeline, profiles: list[ColumnProfile]) -> None:
        self._timeline, self._records, self._profiles = timeline, timeline.records, profiles
        starts, self._sizes = timeline.traces
        self._firsts, self._lasts = timeline.order[starts], timeline.order[starts + self._sizes - 1]
        self._began = timeline.times[self._firsts]
        self._durations = timeline.times[self._lasts] - self._began

    def shows_in(self, profile: ColumnProfile) -> bool:
        try:
            if profile.content == "date":
                return self._lies_ahead(profile.name)
            is_single = profile.content in ("number", "boolean", "category", "text")
            if profile.varies or not is_single or len(self._firsts) < MIN_TRACES:
                return False
            codes = self._codes(profile.name, self._firsts)
            if self._restates_last_event(codes) or self._repeats_later_event(profile.name):
                return True
            if profile.content == "number":
                numbers = self._records.read(profile.name, "number", self._firsts, LENIENT)
                if self._restates_length(numbers):
                    return True
                codes = _quartiles(numbers) if codes.max() >= CASES_PER_VALUE else codes
            return self._marks_latest_cases(codes, may_be_quick=not self._has_running_cases)
        except FedGenError:  # the site asks about such cells once it reads them as planned
            return False

    def _codes(self, name: str, rows: Indices) -> Indices:
        return np.unique_inverse(self._records.read(name, "hash", rows))[1]

    def _lies_ahead(self, name: str) -> bool:
        """Tell whether its dates come after their own events, as an end date does."""
        if not (self._timeline.data.time and self._timeline.has_dates):
            return False
        dates = self._records.read(name, "date")
        return bool((dates > self._timeline.times).sum() > FUTURE_SHARE * (~np.isnan(dates)).sum())

    def _restates_length(self, numbers: Array) -> bool:
        """Tell whether it is a case's duration or its number of events, in any unit."""
        known = ~np.isnan(numbers)
        return bool(known.sum() >= MIN_TRACES) and any(
            _rank_correlation(numbers[known], each[known]) >= SAME_RANKS
            for each in (self._durations, self._sizes)
        )

    def _restates_last_event(self, codes: Indices) -> bool:
        """Tell whether a case's last event settles it and its first does not, as for an outcome."""
        return any(
            _lambda(codes, last) >= SETTLED and _lambda(codes, first) < SETTLED / 2
            for first, last in self._ends
        )

    def _repeats_later_event(self, name: str) -> bool:
        """Tell whether its value first shows on a later event, as an answer given there would."""
        order, starts = self._timeline.order, self._timeline.traces[0]
        values = self._records.read(name, "hash", self._firsts)

        def share_later(of_cases: Array, column: str) -> float:
            events = self._records.read(column, "hash", order)
            is_same = (events == of_cases.repeat(self._sizes)) & (events != 0)
            is_later = np.logical_or.reduceat(is_same, starts) & ~is_same[starts]
            return float(is_later.sum() / max(np.count_nonzero(values), MIN_TRACES))

        by_chance = np.random.default_rng(0).permutation(values)
        return any(
            (share := share_later(values, each)) >= REPEATED_SHARE
            and share > RATIO * share_later(by_chance, each)
            for each in self._changing
        )

    @cached_property
    def _changing(self) -> set[str]:
        return {each.name for each in self._profiles if each.varies and each.content != "date"}

    @cached_property
    def _ends(self) -> list[tuple[Indices, Indices]]:
        """Return the first and last values of each category that changes within a case."""
        names = self._changing
        pairs = ((self._codes(n, self._firsts), self._codes(n, self._lasts)) for n in names)
        return [each for each in pairs if CASES_PER_VALUE * each[1].max() < len(self._firsts)]

    @cached_property
    def _has_running_cases(self) -> bool:
        """Tell whether the latest cases begin as usual, and stop at unusual events."""
        marks = partial(self._marks_latest_cases, may_be_quick=True)
        return any(marks(last) and not marks(first) for first, last in self._ends)

    def _marks_latest_cases(self, codes: Indices, may_be_quick: bool) -> bool:
        """Tell whether the latest cases have values, or gaps, that finished ones seldom have.

        A log of closed cases shows only the quick ones of its latest, so they `may_be_quick`.
        """
        if not self._timeline.data.time:
            return False
        began, durations = self._began, self._durations
        is_early = began <= np.median(began)
        end = np.quantile(self._timeline.times, END_QUANTILE)
        is_latest = ~is_early & (began + np.median(durations[is_early]) > end)
        if not is_latest.any():
            return False
        limit = max(np.median(durations[is_latest]), np.quantile(durations[~is_latest], QUICKEST))
        is_alike = ~is_latest & (durations <= (limit if may_be_quick else np.inf))
        latest, *finished = (
            np.bincount(codes[cases], minlength=codes.max() + 1)
            for cases in (is_latest, ~is_latest, is_alike)
        )
        expected = latest.sum() * np.max([(each + 1) / (each.sum() + 1) for each in finished], 0)
        log_ratios = latest * np.log(latest.clip(min=1) / expected) - latest + expected
        marks = (latest > RATIO * expected) & (log_ratios > MIN_LOG_RATIO)
        return bool(latest[marks].sum() >= RUNNING_SHARE * latest.sum())


def _quartiles(numbers: Array) -> Indices:
    """Number the quartiles from 1, with 0 for a missing number."""
    edges = np.nanquantile(numbers, [0.25, 0.5, 0.75])
    return np.where(np.isnan(numbers), 0, 1 + edges.searchsorted(numbers))


def _rank_correlation(one: Array, other: Array) -> float:
    ranks = [np.sort(each).searchsorted(each) for each in (one, other)]
    return float(np.asarray(np.corrcoef(ranks))[0, 1]) if all(each.any() for each in ranks) else 0


def _lambda(codes: Indices, given: Indices) -> float:
    """Return the share of wrong guesses at `codes` that knowing `given` puts right."""
    commonest, width = np.bincount(codes).max(), codes.max() + 1
    if len(codes) - commonest < CASES_PER_VALUE:
        return 0
    pairs, counts = np.unique(given * width + codes, return_counts=True)
    best = np.zeros(given.max() + 1)
    np.maximum.at(best, pairs // width, counts)
    return float((best.sum() - commonest) / (len(codes) - commonest))
