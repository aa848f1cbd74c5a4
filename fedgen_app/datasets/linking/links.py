"""Find all that links a site's examples to each other: people, copies, overlap and time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.memo import memoise_last
from fedgen_app.common.normalize import column_key
from fedgen_app.datasets.linking import graph
from fedgen_app.datasets.linking.attributes import shared_attributes
from fedgen_app.datasets.linking.duplicates import Points, exact_duplicates, near_duplicates
from fedgen_app.datasets.linking.graph import NO_EDGES, Edges, components, edges_between_equal
from fedgen_app.datasets.linking.series import bursts, is_series, overlapping_windows
from fedgen_app.datasets.memory_maps import empty_array
from fedgen_app.datasets.overlap import Hashes, hash_floats, hash_texts, mix_bits
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.rows.examples import Examples
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import (
    DAY,
    MAX_BLOCK_CELLS,
    Columns,
    Kind,
    Sequences,
    StackedColumns,
    Table,
    Values,
    names_by_kind,
    select_columns,
    stack_columns,
)

COLUMNS_COMPARED, ROWS_SAMPLED, MIN_VALUES = 32, 64, 8
MIN_PEOPLE, MIN_UNITS = 3, 10
CELLS_IN_CACHE = 2**14
HASHED_APART = {*get_args(Kind)} - {"number", "date"}
NOTICE_SHARE = 0.02  # of the rows
TO_TURN_OFF = "If they are independent, set data.split: random."
_BIRTH_NAME = re.compile(r"birth|\b(dob|born)\b")
_DIGITS = re.compile(r"\d+")


@dataclass
class Links:
    """Examples with one number in `units` stay in one split."""

    units: Indices
    people: Hashes | None = None  # each example's, or 0, if a column was found to name them
    order: Indices | None = None  # if the examples are a series
    overlaps: Edges = field(default_factory=lambda: NO_EDGES)
    notices: list[str] = field(default_factory=list)

    @cached_property
    def shared(self) -> NDArray[np.bool_]:
        """Flag the examples that are not alone in their unit."""
        return np.bincount(self.units)[self.units] > 1


@dataclass
class LinkFinder:
    timeline: Timeline
    examples: Examples
    plan: Plan

    def links(self) -> Links:
        data, rows = self.timeline.data, self.examples.first_rows
        self._edges = edges_between_equal(self.timeline.groups[1][rows]) if data.group else NO_EDGES
        if data.derive and not data.group:  # a trace's prefixes all start at one row
            self._edges = edges_between_equal(rows)
        self._found = found = Links(components(self._edges, len(rows)))
        if not self.plan.linked or len(rows) < MIN_UNITS:
            return found
        if data.noun == "row":
            self._link(exact_duplicates(self.row_hashes, self.column_hashes()), "copies of a row")
        self._link_people()
        are_people = found.people is not None and 2 * found.shared.sum() > len(rows)
        if data.noun != "row" or data.group or are_people:
            return found
        if 2 * found.shared.sum() <= len(rows):
            self._link(self._shared_attributes(), "rows that agree in many columns")
        self._link_windows()
        if found.order is None:
            self._link(near_duplicates(self._points), "nearly identical rows")
        if data.time:
            self._link(bursts(self.timeline.times[rows], must_be_usual=False))
        elif found.order is None:
            self._link_times()
        return found

    @cached_property
    def row_hashes(self) -> Hashes:
        """Hash each row's features, less any dates and counters among them."""
        hashes = np.zeros(len(self.examples), dtype=np.uint64)
        numbers, weights = self._names.planned, self._names.weights
        size = max(1, CELLS_IN_CACHE // len(hashes))
        for start in range(0, len(numbers), size):
            bits = hash_floats(stack_columns(self._numbers, numbers[start : start + size]))
            bits ^= bits >> np.uint64(32)
            hashes += np.einsum("i,ij->j", weights[start : start + size], bits)
        for column, _ in self._other_hashes():
            hashes = mix_bits(hashes + column)
        return mix_bits(hashes)

    def _link_people(self) -> None:
        found, columns = self._found, {name: self._hashes(name) for name in self.plan.groups}
        pairs = {name: edges_between_equal(each, each != 0) for name, each in columns.items()}
        features = {each.name for each in self.plan.columns} - {*self.plan.identifiers}
        noun = self.timeline.data.noun
        # The finest first, as coarser ones such as a doctor's name could join everyone.
        for name in sorted(pairs, key=lambda name: (name in features, pairs[name].size)):
            is_filled = 2 * np.count_nonzero(columns[name]) >= len(columns[name])
            if not is_filled or (name in features and 2 * found.shared.sum() > len(found.units)):
                continue
            min_units = MIN_PEOPLE if found.people is None and name not in features else MIN_UNITS
            linked = self._link(pairs[name], f"{noun}s with one '{name}'", min_units)
            if linked and (found.people is None or name not in features):
                found.people = columns[name]

    def _link_windows(self) -> None:
        found, rows = self._found, len(self.examples)
        for windows in self._windows():
            if (edges := overlapping_windows(windows)).size:
                if not self._link(edges, "overlapping windows"):
                    found.order, found.overlaps = graph.chain_order(edges, rows), edges
                    found.notices.append(
                        "its rows are overlapping windows, so they are split in their order, "
                        f"without those across a boundary. {TO_TURN_OFF}"
                    )
                return

    def _link_times(self) -> None:
        found, labels = self._found, self.examples.classes
        for name, times in self._timestamps():
            if not np.all(times % DAY == 0):
                self._link(bursts(times, must_be_usual=True), f"rows with nearly one '{name}'")
            order = np.argsort(times, kind="stable")
            may_be_series = not _may_be_birth_dates(name, times[order])
            if may_be_series and self._is_series(order, labels, f"in the order of '{name}'"):
                return
        if 2 * found.shared.sum() <= len(labels):
            # Sorting by the label makes runs of it too, which leak only through a counter.
            in_file = np.arange(len(labels))
            self._is_series(in_file, labels if self.plan.counters else None, "in the file's order")

    def _is_series(self, order: Indices, labels: Indices | None, how: str) -> bool:
        # Neighbours within a unit are alike, and stay together already.
        firsts = order[self._found.units[order] == order]
        if not is_series(firsts, self._points, labels):
            return False
        self._found.order = order
        self._found.notices.append(
            f"neighbouring rows are alike, so they are split {how}, not at random. {TO_TURN_OFF}"
        )
        return True

    def _link(self, edges: Edges, what: str = "", min_units: int = MIN_UNITS) -> bool:
        """Add the edges, unless they leave too few units to split or to learn a class from."""
        if not edges.size:
            return False
        joined = np.hstack([self._edges, edges])
        units, before = components(joined, len(self.examples)), self._found.units
        firsts, sizes = np.unique(units, return_counts=True)
        if np.array_equal(units, before) or len(firsts) < min_units:
            return False
        if sizes.max() > max(1.5 / min_units * len(units), np.bincount(before).max()):
            return False
        classes = self.examples.classes
        pairs = np.unique(classes * len(units) + units) // len(units)
        if np.median(np.bincount(pairs)) < min(MIN_PEOPLE, min_units - 1):
            return False
        self._edges, self._found.units = joined, units
        vars(self._found).pop("shared", None)
        if what and len(np.unique(before)) - len(firsts) >= NOTICE_SHARE * len(units):
            self._found.notices.append(f"{what} stay in one split. {TO_TURN_OFF}")
        return True

    @cached_property
    def _table(self) -> Table:
        return self.examples.table(self.plan, self.timeline.data)

    @cached_property
    def _numbers(self) -> Columns:
        """Return the number columns that are no counters, in the file's order."""
        columns, names = self._table.columns, self._names
        if not 0 < len(names.planned) * len(self.examples) <= MAX_BLOCK_CELLS:
            return select_columns(columns, list(names.in_file))
        return StackedColumns(names.in_file, stack_columns(columns, names.planned))

    @cached_property
    def _names(self) -> "_NumberNames":
        header = self.timeline.records.files[0].sheet.names
        return _number_names(self.plan, self._table.kinds, header)

    def _of_kind(self, *kinds: str) -> list[str]:
        if names_by_kind(self._table.kinds).keys().isdisjoint(kinds):
            return []
        return [name for name, kind in self._table.kinds.items() if kind in kinds]

    def _hashes(self, name: str) -> Hashes:
        return self.timeline.records.read(name, "hash", self.examples.last_rows)

    def column_hashes(self) -> Iterator[tuple[Hashes, bool]]:
        yield from ((hash_floats(each), False) for each in self._numbers.values())
        yield from self._other_hashes()

    def _shared_attributes(self) -> Edges:
        words = list(map(self._hashes, self._of_kind("category")))
        mixed = [self._table.columns[name]["number"] for name in self._of_kind("mixed")]
        return shared_attributes(words, chain(mixed, self._numbers.values()))

    def _other_hashes(self) -> Iterator[tuple[Hashes, bool]]:
        for name in self._of_kind(*HASHED_APART):
            if (kind := self._table.kinds[name]) in ("category", "words"):
                yield self._hashes(name), kind == "words"
            elif kind == "mixed":
                yield hash_floats(self._table.columns[name]["number"]), False
            else:
                yield hash_texts(list(row_contents(self._table.columns[name]))), kind != "events"

    @cached_property
    def _points(self) -> Points:
        """Standardise the columns that have many values. Few make clusters of their own."""
        vectors = (self._table.columns[n].T[:COLUMNS_COMPARED] for n in self._of_kind("vector"))
        columns = chain(islice(self._numbers.values(), 4 * COLUMNS_COMPARED), *vectors)
        step = max(1, len(self.examples) // ROWS_SAMPLED)
        varied = (each for each in columns if _has_many_values(each[::step]))
        chosen, done = islice(varied, COLUMNS_COMPARED), 0
        points = empty_array((COLUMNS_COMPARED, len(self.examples)), np.float32)
        while block := [*islice(chosen, max(1, MAX_BLOCK_CELLS // max(points.shape[1], 1)))]:
            points[done : done + len(block)] = _standardised(np.array(block), max(1, step // 4))
            done += len(block)
        return points[:done].T

    def _windows(self) -> Iterator[NDArray[np.float64]]:
        """Yield what could be windows: a list column, or columns such as t1, t2 and t3."""
        for name in self._of_kind("signal", "vector")[:3]:
            lists = self._table.columns[name]
            if not isinstance(lists, Sequences):
                yield np.asarray(lists, dtype=np.float64)
            elif len(lengths := np.unique(lists.lengths[lists.lengths > 0])) == 1:
                yield lists.last(int(lengths[0]), np.nan)
        if names := self._names.of_one_stem:
            windows = empty_array((len(names), len(self.examples)), np.float64)
            size = max(1, MAX_BLOCK_CELLS // len(self.examples))
            for at in range(0, len(names), size):
                windows[at : at + size] = stack_columns(self._numbers, names[at : at + size])
            yield windows.T

    def _timestamps(self) -> Iterator[tuple[str, NDArray[np.float64]]]:
        parsings = {each.name: each.parsing for each in self.plan.columns if each.type == "date"}
        read = self.timeline.records.read
        for name in self.plan.timestamps:
            with suppress(FedGenError):  # a column that is no feature need not be readable
                times = read(name, "date", self.examples.last_rows, parsings.get(name))
                # A column that never exceeds a day holds only times of day.
                if np.isnan(times).mean() < 0.1 and np.nanmax(np.abs(times)) > DAY:
                    yield name, times


class _NumberNames:
    """These are the number columns that are no counters, which are the same for many clients."""

    def __init__(self, plan: Plan, kinds: Mapping[str, Kind], header: Mapping[str, str]) -> None:
        self.planned = [n for n in kinds if kinds[n] == "number" and n not in plan.counters]
        self.weights = mix_bits(np.arange(1, len(self.planned) + 1, dtype=np.uint64)) | np.uint64(1)
        positions = {key: index for index, key in enumerate(header)}
        ordered = sorted(enumerate(self.planned), key=lambda e: positions.get(column_key(e[1]), 0))
        self.in_file = {name: index for index, name in ordered}  # with its place among `planned`
        stems = defaultdict(list)
        for name in self.in_file:
            stems[_DIGITS.sub("", name)].append(name)
        self.of_one_stem: list[str] = max(stems.values(), key=len, default=[])


_number_names = memoise_last(_NumberNames)


def _has_many_values(values: NDArray[np.float64]) -> bool:
    """Look at the first few values before all, since those mostly settle it."""
    first = values[:MIN_VALUES].tolist()
    return len({0, *first}) > MIN_VALUES or len({0, *values.tolist()}) > MIN_VALUES


def _standardised(block: NDArray[np.float64], step: int) -> Points:
    """Scale `[columns, rows]` by a sample's quantiles, or an outlier would take all the weight."""
    sample = np.sort(block[:, ::step], axis=1)
    last = np.maximum(np.isfinite(sample).sum(axis=1, keepdims=True) - 1, 0)
    low, middle, high = sample[np.arange(len(block))[:, None], last * [1, 5, 9] // 10].T[..., None]
    block -= middle
    block *= 2.5 / np.where(high > low, high - low, np.inf)
    points = block.clip(-5, 5, out=block).astype(np.float32)
    points[np.isnan(points)] = 0
    return points


def _may_be_birth_dates(name: str, ordered: NDArray[np.float64]) -> bool:
    """Detect birth dates, since people of one age are alike too, and yet are no series."""
    decades = (ordered[len(ordered) * 3 // 4] - ordered[len(ordered) // 4]) / (3652 * DAY)
    return bool(decades > 1 or _BIRTH_NAME.search(column_key(name)))


def row_contents(values: Values) -> Iterator[Any]:
    """Yield each row's list, vector or pixels as bytes, which are empty if it is missing."""
    if not isinstance(values, Sequences):
        return (b"" if np.isnan(row.flat[0]) else row.tobytes() for row in values)
    spans = zip(values.starts, values.lengths, strict=True)
    rows = (values.values[start : start + length] for start, length in spans)
    return ("\n".join(row) if row.dtype == object else row.tobytes() for row in rows)
