"""Order a client's rows, and cut them into examples."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices, factorize
from fedgen_app.common.formatting import pluralize
from fedgen_app.config.data import XES_CASE, DataSettings
from fedgen_app.datasets.cells.zones import zone_where_ambiguous
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.rows.examples import Examples, is_present, last_present
from fedgen_app.datasets.rows.forecasts import naive_forecasts
from fedgen_app.datasets.rows.label_values import Labels, has_label, read_labels
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.times import has_dates, read_times
from fedgen_app.datasets.rows.traces import decided_labels, had_time_to_finish, labelled_prefixes
from fedgen_app.datasets.table import DAY, Table

GAP_FACTOR = 1.5  # times the usual step: one lost reading is a gap, and a little jitter is not
STEP_TOLERANCE = 1.05  # an interval within this factor of the step needs no resampling
FORECAST_WINDOWS, WEEK_HOURS = 5000, 168  # a site with many more rows gets a longer stride


@dataclass
class Timeline:
    """A timeline orders a client's rows by recording or case, then by time."""

    records: Records
    data: DataSettings
    notices: list[str] = field(default_factory=list)

    @cached_property
    def sequence_ids(self) -> Indices:
        """Return the index of each row's recording or case."""
        data = self.data
        if data.case:
            codes = self.records.identify(data.case, "data.case")[1]
        else:  # a window must not join two people's readings either
            people = [name for name in [data.client or "", *data.group] if self._all_have(name)]
            codes = self.records.identify([*people, *data.recording], "data.recording")[1]
        # Files continue each other only if they are one client's, and a time or a name joins them.
        if data.client and data.case != [XES_CASE] and (data.case or data.time):
            return codes
        return factorize(codes * len(self.records.pieces) + self.records.file_indices())[1]

    @cached_property
    def groups(self) -> tuple[list[str], Indices]:
        return self.records.identify(self.data.group, "data.group")

    @cached_property
    def times(self) -> NDArray[np.float64]:
        if not self.data.time:
            return np.arange(len(self.records), dtype=np.float64)
        times: NDArray[np.float64] = self.records.gather(read_times)
        if (unknown := np.isnan(times)).any():
            blank = {name: self.records.read(name, "category") == "" for name in self.data.time}
            name = max(blank, key=lambda each: blank[each][unknown].sum())
            self.records.refuse(name, unknown, "is no time, and data.time needs one in every row.")
        return times

    @cached_property
    def order(self) -> Indices:
        return np.lexsort((self.times, self.sequence_ids))

    @cached_property
    def traces(self) -> tuple[Indices, Indices]:
        """Return where in `order` each case starts, and its number of events."""
        return _runs(np.diff(self.sequence_ids[self.order]) != 0)

    def examples(self, plan: Plan, labelled: bool, parts: Indices | None = None) -> Examples:
        """Return the examples. No window spans two `parts`, which give each row a number."""
        if self.data.window.length:
            examples = self._windows(plan, labelled, parts)
        elif self.data.case:
            examples = self._traces(plan, labelled)
        else:
            rows = np.arange(len(self.records))
            labels = read_labels(self.records, plan) if labelled else self._blanks(len(rows), plan)
            examples = Examples(self.records, rows, rows, np.ones_like(rows), labels)
        if labelled and not (kept := has_label(examples.labels)).all():
            unlabelled = pluralize(int((~kept).sum()), self.data.noun)
            self.notices.append(f"left out {unlabelled} without a label.")
            return examples[kept]
        return examples

    def placed(self, table: Table, examples: Examples, plan: Plan) -> Table:
        """Return the examples' table with their times, recordings and overlap."""
        length, rows = self.data.window.length, examples.first_rows
        return replace(
            table,
            interval=self.interval,
            overlap=math.ceil((length or 1) / self.stride(plan)),
            times=self.times[rows] if self.data.time or length else None,
            recordings=self.sequence_ids[rows] if length else None,
        )

    def varies(self, name: str) -> bool:
        """Tell whether a column takes two values within one recording or case."""
        if not (self.data.window.length or self.data.case):
            return False
        if all(file.column(name).is_numeric for file in self.records.files):
            values = self.records.gather(lambda file: file.column(name).plain_numbers(), self.order)
        else:
            values = self.records.read(name, "category", self.order)
        present = is_present(values)
        values, sequence_ids = values[present], self.sequence_ids[self.order][present]
        return bool(((values[1:] != values[:-1]) & (sequence_ids[1:] == sequence_ids[:-1])).any())

    def _blanks(self, count: int, plan: Plan) -> Labels:
        is_text = plan.task == "classification"
        return np.full(count, "", dtype=object) if is_text else np.full((count, 1), np.nan)

    def _traces(self, plan: Plan, labelled: bool) -> Examples:
        data, order = self.data, self.order
        starts, sizes = self.traces
        visible, labels = np.minimum(sizes, data.prefix or sizes), self._blanks(len(sizes), plan)
        if labelled and data.derive:
            is_time, unit = data.derive == "remaining-time", DAY if self.has_dates else 1
            values = self.times / unit if is_time else read_labels(self.records, plan)
            if data.time and data.derive != "next":
                starts, sizes = self._finished(starts, sizes)
            starts, visible, labels, notices = labelled_prefixes(values[order], starts, sizes, data)
            self.notices += notices
        elif labelled:
            labels = last_present(read_labels(self.records, plan)[order], starts, sizes)
        elif data.derive == "ever":
            labels = decided_labels(read_labels(self.records, plan)[order], starts, sizes)
        return Examples(self.records, order, starts, visible, labels)

    def _finished(self, starts: Indices, sizes: Indices) -> tuple[Indices, Indices]:
        kept = had_time_to_finish(self.times[self.order], starts, sizes)
        if late := int((~kept).sum()):
            self.notices.append(
                f"left out {pluralize(late, 'trace')} that began too near the log's end to be sure "
                "of finishing."
            )
        return starts[kept], sizes[kept]

    def _windows(self, plan: Plan, labelled: bool, parts: Indices | None) -> Examples:
        window = self.data.window
        length = window.length or 1
        span, step = window.span if labelled else length, self.stride(plan, labelled)
        breaks = self._breaks if parts is None else self._breaks | (np.diff(parts[self.order]) != 0)
        order, breaks = self._resampled(breaks)
        firsts, sizes = _runs(breaks)
        counts = ((sizes - span) // step + 1).clip(min=0)
        within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        # A forecast from new rows must start at their latest reading.
        skipped = (sizes - span) % step if window.horizon and plan.season and not labelled else 0
        starts = np.repeat(firsts + skipped, counts) + within * step
        if unused := int(sizes[counts == 0].sum()):
            rows = pluralize(unused, "row")
            self.notices.append(f"left out {rows} in stretches too short for a window.")
        ends, outcomes, naive = starts + length - 1, self._blanks(len(starts), plan), None
        if labelled or plan.own_past:
            labels = read_labels(self.records, plan)[order]
            if window.horizon and plan.season:
                stretches = np.repeat(firsts, counts)
                naive = naive_forecasts(
                    labels, starts, ends, stretches, window.horizons, plan.season
                )
        if labelled:
            later = [labels[ends + each] for each in window.horizons]
            outcomes = later[0] if labels.ndim == 1 else np.hstack(later)
        return Examples(self.records, order, starts, np.full(len(starts), length), outcomes, naive)

    def stride(self, plan: Plan, labelled: bool = True) -> int:
        """Return the rows between windows. A forecast's reach every time of its season."""
        window = self.data.window
        if window.step or not (window.horizon and plan.season):
            return window.stride
        shortest = min(len(self.records) // FORECAST_WINDOWS, window.stride) if labelled else 1
        return next(
            n for n in count(max(shortest, 1)) if math.gcd(n, plan.season * WEEK_HOURS) == 1
        )

    @cached_property
    def has_dates(self) -> bool:
        return all(map(has_dates, self.records.files))

    @property
    def longest_stretch(self) -> int:
        """Return the most readings that follow each other without a gap."""
        return int(_runs(self._resampled(self._breaks)[1])[1].max())

    def _resampled(self, breaks: NDArray[np.bool_]) -> tuple[Indices, NDArray[np.bool_]]:
        """Keep the reading nearest to each multiple of `window.interval`, with the breaks."""
        if self.downsampling == 1:
            return self.order, breaks
        times, (firsts, sizes) = self.times[self.order], _runs(breaks)
        elapsed = times - np.repeat(times[firsts], sizes) + self._median_step / 2
        ticks = elapsed // (self._median_step * self.downsampling)
        is_first = np.concatenate([[True], breaks])
        kept = is_first | (np.diff(ticks, prepend=0) != 0)
        return self.order[kept], is_first[kept][1:]

    @cached_property
    def downsampling(self) -> float:
        """Return the downsampling factor that `window.interval` asks for."""
        if not ((wanted := self.data.window.interval) and (step := self._median_step)):
            return 1
        return wanted / step if wanted > STEP_TOLERANCE * step else 1

    @cached_property
    def interval(self) -> float | None:
        """Return the time between the readings of a window, if most follow at that step."""
        return self.regular_step and float(f"{self.regular_step:.6g}")

    @cached_property
    def regular_step(self) -> float | None:
        """Return `interval` without its rounding."""
        if not (self.data.window.length and (step := self._median_step)):
            return None
        is_regular = (np.abs(self._steps / step - 1) < 0.25).mean() > 0.6
        return step * self.downsampling if is_regular else None

    @cached_property
    def _steps(self) -> NDArray[np.float64]:
        """Return the time from each reading to the next of its recording."""
        return np.diff(self.times[self.order])[np.diff(self.sequence_ids[self.order]) == 0]

    @cached_property
    def _median_step(self) -> float:
        return float(np.median(self._steps)) if self.data.time and len(self._steps) else 0

    @cached_property
    def _breaks(self) -> NDArray[np.bool_]:
        """Flag each pair of consecutive rows between which a recording starts or time jumps."""
        new: NDArray[np.bool_] = np.diff(self.sequence_ids[self.order]) != 0
        if not self.data.time or new.all():
            return new
        steps, longest = np.diff(self.times[self.order]), self.data.window.max_gap
        if longest is None:
            if (repeats := (steps == 0) & ~new).any():
                self._reject_repeated_times(self.order[1:][repeats])
            longest = GAP_FACTOR * self._median_step
        if gaps := int(((steps > longest) & ~new).sum()):
            self.notices.append(
                f"has {pluralize(gaps, 'gap')} in time of over {longest:g} (data.window.max-gap), "
                "which no window crosses."
            )
        return new | (steps > longest)

    def _reject_repeated_times(self, rows: Indices) -> NoReturn:
        name, flags = self.data.time[-1], np.isin(np.arange(len(self.order)), rows)
        if zone := zone_where_ambiguous(self.times[rows]):
            problem = (
                "comes twice, in the hour when clocks go back. Set data.time-zone to the site's."
            )
            condition = "If its clocks change on the same dates as there"
            self.records.refuse(name, flags, problem, {condition: ("time-zone", zone)})
        problem = (
            "repeats an earlier row's time. If the file holds several recordings, name their "
            "column in data.recording. If not, set data.window.max-gap."
        )
        self.records.refuse(name, flags, problem)

    def _all_have(self, name: str) -> bool:
        return all(file.has(name) for file in self.records.files)


def _runs(breaks: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """Return the starts and lengths of the runs between breaks."""
    starts = np.flatnonzero(np.concatenate([[True], breaks]))
    return starts, np.diff(starts, append=len(breaks) + 1)
