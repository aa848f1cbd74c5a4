"""The user's files form a data set, with each client's column report, examples and notices."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import pluralize
from fedgen_app.common.normalize import value_key
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.columns.findings import read_columns
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.columns.reports import client_report, file_report, label_questions
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet_cache import SheetCache
from fedgen_app.datasets.linking.duplicates import repeat_by_chance
from fedgen_app.datasets.linking.links import LinkFinder, Links
from fedgen_app.datasets.overlap import WHOLE_ROWS, Hashes
from fedgen_app.datasets.plan import UNPLANNED, Plan, is_same_plan, rename_questions
from fedgen_app.datasets.questions import Findings
from fedgen_app.datasets.rows.clients import FileClients, SingleClientFiles
from fedgen_app.datasets.rows.earlier_splits import EarlierSplits
from fedgen_app.datasets.rows.examples import Examples, feature_kind
from fedgen_app.datasets.rows.label_values import read_weights
from fedgen_app.datasets.rows.labels import LabelRule
from fedgen_app.datasets.rows.learnt_period import at_other_times
from fedgen_app.datasets.rows.recent import RecentFiles
from fedgen_app.datasets.rows.single_client import SingleClient
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.rows.split_record import NEW
from fedgen_app.datasets.rows.splits import split_by_hash, split_examples, split_readings
from fedgen_app.datasets.rows.subgroups import Subgroups, read_subgroup, shareable_subgroups
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import SPLITS, Kind, Split, Table

# From this many people per `min-count` on, a statistic must rest on enough people, and not rows.
PEOPLE_PER_MIN_COUNT = 2


class _Client:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self._examples = timeline, dict[Hashable, Examples]()
        self.examples(UNPLANNED)  # which writes the notices on its rows
        self.notices = list(timeline.notices)

    def examples(self, plan: Plan) -> Examples:
        """Return all of them, before any split cuts a recording."""
        if (key := self.labelling(plan)) not in self._examples:
            self._examples[key] = self.timeline.examples(plan, labelled=True)
        return self._examples[key]

    def labelling(self, plan: Plan) -> Hashable:
        """Return all of a plan that the examples and their labels depend on."""
        season = plan.season if self.timeline.data.window.horizon else 0
        return plan.task, plan.label_parsing, season


@dataclass
class _Splits:
    """This holds a client's examples by split, under one plan."""

    plan: Plan
    examples: dict[Split, Examples]
    row_hashes: Hashes | None = None
    notices: list[str] = field(default_factory=list)
    units: Indices | None = None  # by row of the client, if some rows are linked
    by_people: bool = False
    by_row: Indices | None = None  # each of the client's rows' split, if it trains


class FileDataset:
    def __init__(
        self,
        data: DataSettings,
        seed: int,
        shared: bool,
        single_client: SingleClient | None,
        files: RecentFiles | None,
        device: str,
    ) -> None:
        self._data = data
        self._seed = seed
        self._shared = SheetCache() if shared else None
        read = self._shared.read if self._shared else read_source
        self._open = files.open if files else partial(SiteFile.opened, read)
        self._device = device
        self._layout = (
            SingleClientFiles(data, self._opener, single_client)
            if single_client
            else FileClients(data, seed, self._opener)
        )
        self._reports: dict[str, ColumnReport] = {}  # by source
        self._clients: dict[str, _Client] = {}
        self._splits: dict[tuple[Hashable, ...], _Splits] = {}
        self._pool: tuple[Plan, Links, Indices, Indices] | None = None
        self._earlier: EarlierSplits | None = None
        self.clients = list(self._layout.records)
        self.unseen = self._layout.unseen

    @cached_property
    def classes(self) -> list[str]:
        """Only injected shortcuts and label noise need these."""
        if isinstance(self._layout, SingleClientFiles):
            if not self._data.classes:
                setting = "data.inject" if self._data.inject else "data.label-noise"
                raise FedGenError(f"{setting} on real nodes needs data.classes. List them.")
            return sorted({*map(value_key, self._data.classes)})
        clients = self._layout.records.values()
        labels = (records().gather(lambda file: file.labels) for records in clients)
        return sorted({value_key(label) for each in labels for label in set(each)} - {""})

    def row_counts(self, client: str, held_out: bool, plan: Plan) -> dict[Split, int]:
        examples = self._split(client, held_out, plan).examples
        return {split: len(each) for split, each in examples.items()}

    def notices(self, client: str) -> list[str]:
        sheets, site_of = [file.sheet for file in self._files(client)], self._layout.site_of
        of_files = [f"{site_of[each.source]}: {text}" for each in sheets for text in each.notices]
        rules = (
            LabelRule.parse(each, sheets[0].names)
            for each in [self._data.label, *self._data.filter]
        )
        of_label = [notice for rule in rules for notice in rule.notices]
        of_rows = [f"{client}: {text}" for text in self._client(client).notices]
        return self._layout.notices + of_label + of_files + of_rows

    def column_names(self, client: str) -> list[str]:
        return [
            *dict.fromkeys(n for file in self._files(client) for n in file.sheet.names.values())
        ]

    def sources(self, client: str) -> list[str]:
        return [file.sheet.source for file in self._files(client)]

    def profile_columns(self, client: str) -> ColumnReport:
        for file in self._files(client):
            if file.sheet.source not in self._reports:
                self._reports[file.sheet.source] = file_report(file)
        files = [self._reports[source] for source in self.sources(client)]
        return client_report(self._client(client).timeline, files)

    def findings(
        self, client: str, held_out: bool, plan: Plan, known_words: dict[str, list[str]] | None
    ) -> tuple[Findings, dict[str, Kind]]:
        """Return the findings from reading and splitting, and the kinds of unreadable columns."""
        found, failed = read_columns(self._client(client).timeline.records, plan, known_words)
        if known_words is not None:  # the server has had no column report of these files
            for file in self._files(client):
                found.questions += rename_questions(file.sheet.names, plan, self._data)
                found.questions += label_questions(file, plan.task != "classification")
        if not failed:
            found.notices += self._split(client, held_out, plan).notices
        unreadable = (each for each in plan.columns if each.name in failed)
        return found, {each.name: feature_kind(each, self._data) for each in unreadable}

    def identities(self, client: str, held_out: bool, plan: Plan) -> dict[str, Hashes]:
        """Hash the client's identifiers, and its whole rows unless they repeat by coincidence."""
        own, splits = self._client(client), self._split(client, held_out, plan)
        found = self.hashes(client, [*plan.identifiers, *self._data.group[-1:]])
        if self._data.noun == "row" and plan.columns:
            finder = LinkFinder(own.timeline, own.examples(plan), plan)
            rows = finder.row_hashes if splits.row_hashes is None else splits.row_hashes
            if not repeat_by_chance(rows, finder.column_hashes()):
                found[WHOLE_ROWS] = rows
        return found

    def hashes(self, client: str, columns: list[str]) -> dict[str, Hashes]:
        return {name: self._client(client).timeline.records.read(name, "hash") for name in columns}

    def table(self, client: str, held_out: bool, split: Split, plan: Plan) -> Table:
        timeline, splits = self._client(client).timeline, self._split(client, held_out, plan)
        examples = splits.examples[split]
        table = timeline.placed(examples.table(plan, self._data), examples, plan)
        return replace(
            table,
            groups=None if held_out else self._disclosure_units(splits, examples, table.overlap),
            by_people=splits.by_people,
            weights=self._weights(examples) if self._data.weight and split != "test" else None,
        )

    def unseen_people(self, client: str, plan: Plan) -> Indices | None:
        """Return each of an unseen site's examples' person, if a column names them."""
        if not (self._data.group or plan.groups or self._data.derive):
            return None
        examples = self._split(client, True, plan).examples["test"]
        return LinkFinder(self._client(client).timeline, examples, plan).links().units

    def absent_subgroups(self, client: str) -> list[str]:
        """Return the entries of `data.subgroups` whose column it lacks, or raise for a bad one."""
        records = self._client(client).timeline.records
        return [each for each in self._data.subgroups if read_subgroup(records, each) is None]

    def subgroups(self, client: str, held_out: bool, plan: Plan, people: Indices) -> Subgroups:
        examples = self._split(client, held_out, plan).examples["test"]
        by_row = {each: read_subgroup(examples.records, each) for each in self._data.subgroups}
        values = {n: examples.last_values(each) for n, each in by_row.items() if each is not None}
        return shareable_subgroups(values, people, self._data.min_count)

    def record_splits(self, client: str, plan: Plan) -> str:
        """Store which rows a training client uses for what, and return the record's name."""
        by_row = self._split(client, False, plan).by_row
        if by_row is None or self._layout.pool:  # a partition deals the rows anew when they change
            return ""
        return self._earlier_splits(plan).record(client, self._client(client).timeline, by_row)

    def close(self) -> None:
        if self._shared:
            self._shared.clear()

    def _opener(self, source: str, data: DataSettings, site: str) -> SiteFile:
        file = self._open(source, data, site)
        file.device = self._device
        return file

    def _files(self, client: str) -> list[SiteFile]:
        return self._client(client).timeline.records.files

    def _weights(self, examples: Examples) -> NDArray[np.float64]:
        weights = examples.last_values(examples.records.gather(read_weights))
        if (empty := np.isnan(weights)).any():
            rows = np.isin(np.arange(len(examples.records)), examples.last_rows[empty])
            examples.records.refuse(
                self._data.weight or "", rows, "is empty, and data.weight needs it."
            )
        return weights

    def _disclosure_units(
        self, splits: _Splits, examples: Examples, overlap: int
    ) -> Indices | None:
        """Return the unit that each example counts as under `min-count`, or -1 for none."""
        window = self._data.window
        if splits.units is not None and (splits.by_people or not window.length):
            return splits.units[examples.first_rows]
        if not window.length:
            return None
        # One row is in many windows, so only windows that do not overlap count.
        indices = np.arange(len(examples))
        return np.where(indices % overlap, -1, indices)

    def _client(self, client: str) -> _Client:
        if client not in self._clients:
            self._clients[client] = _Client(Timeline(self._layout.records[client](), self._data))
        return self._clients[client]

    def _split(self, client: str, held_out: bool, plan: Plan) -> _Splits:
        own = self._client(client)
        known = self._splits.get(
            key := (client, plan.linked, plan.split_by_hash, not plan.earlier, own.labelling(plan))
        )
        needs_plan = plan.linked or plan.earlier or plan.learnt_period
        if known and (not needs_plan or is_same_plan(known.plan, plan)):
            return known
        examples = own.examples(plan)
        if held_out or not len(examples):
            found = self._split_unseen(client, plan)
        else:
            found = self._split_training(client, plan)
        is_tiny = plan.split_by_hash and len(examples)  # and so sits out
        if not (len(found.examples["test" if held_out else "train"]) or is_tiny):
            notices = " ".join(dict.fromkeys(own.timeline.notices))
            raise FedGenError(
                f"{client} has no labelled {self._data.noun} to use. {self._advice(own.timeline)}, "
                f"or add it to data.skip-clients. {notices}".strip()
            )
        window, lost = self._data.window, len(own.examples(UNPLANNED)) - len(examples)
        if (
            plan.task == "regression"
            and (share := math.gcd(window.step or 1, plan.season or 1)) > 1
        ):
            found.notices.append(
                f"its windows end at only 1 in {share} times of a season, so forecasts from other "
                "times may be poor. Remove data.window.step."
            )
        if lost and plan.task != "classification" and not window.horizon:
            what = "duration" if self._data.duration else "number for a label"
            found.notices.append(f"left out {pluralize(lost, self._data.noun)} without a {what}.")
        self._splits[key] = found
        return found

    def _advice(self, timeline: Timeline) -> str:
        window = self._data.window
        if window.horizon:
            return (
                f"A window and its horizon take {window.span:,} rows within one split, and its "
                f"longest recording has {timeline.longest_stretch:,}. Lower data.window.horizon or "
                "data.window.length"
            )
        if window.length:
            return f"Lower data.window.length from {window.length}"
        return (
            "Lower data.prefix" if self._data.derive and self._data.prefix else "Check data.label"
        )

    def _earlier_splits(self, plan: Plan) -> EarlierSplits:
        if not (self._earlier and is_same_plan(self._earlier.plan, plan)):
            self._earlier = EarlierSplits(plan, isinstance(self._layout, FileClients))
        return self._earlier

    def _split_unseen(self, client: str, plan: Plan) -> _Splits:
        own, noun = self._client(client), self._data.noun
        examples, notices = at_other_times(own.timeline, own.examples(plan), plan)
        if plan.earlier and len(examples):
            seen = self._earlier_splits(plan).were_seen(own.timeline, examples)
            if seen.all():
                raise FedGenError(
                    f"The earlier model learnt from every {noun} of {client}, so it cannot test. "
                    "Add it to data.skip-clients, or train on it."
                )
            if seen.any():
                examples, count = examples[~seen], pluralize(int(seen.sum()), noun)
                notices.append(f"left out {count} that the earlier model learnt from.")
        return _Splits(
            plan, dict.fromkeys(SPLITS, examples[:0]) | {"test": examples}, None, notices
        )

    def _split_training(self, client: str, plan: Plan) -> _Splits:
        own = self._client(client)
        timeline, examples, data = own.timeline, own.examples(plan), self._data
        if plan.split_by_hash:
            assigned = split_by_hash(timeline, examples, self._seed)
            by_split = {split: examples[assigned == index] for index, split in enumerate(SPLITS)}
            groups = timeline.groups[1] if data.group else None
            return _Splits(plan, by_split, units=groups, by_people=bool(data.group))
        finder = LinkFinder(timeline, examples, plan)
        earlier, notices = self._earlier_splits(plan), list[str]()
        if data.window.length:
            links = finder.links()
            by_row = split_readings(timeline, examples, links, self._seed)
            if plan.earlier:
                by_row, notices = earlier.of_readings(client, timeline, by_row)
            examples = timeline.examples(plan, labelled=True, parts=by_row)
            assigned = by_row[examples.first_rows]
        else:
            if self._layout.pool and plan.linked and not data.case:
                links, assigned = self._split_as_pool(own, plan)
            else:
                links = finder.links()
                assigned = split_examples(timeline, examples, links, self._seed)
            if plan.earlier:
                assigned, notices = earlier.of_examples(client, timeline, examples, links, assigned)
            by_row = np.full(len(timeline.records), NEW, np.int8)
            by_row[examples.first_rows] = np.where(assigned < 0, NEW, assigned)
        splits = {split: examples[assigned == index] for index, split in enumerate(SPLITS)}
        # The hashes are kept only if finding the links has computed them already.
        found = _Splits(plan, splits, vars(finder).get("row_hashes"), [*links.notices, *notices])
        found.by_row = by_row.astype(np.int8)
        people = len(np.unique(links.units[links.shared])) if links.shared.any() else 0
        train_share = 1 - data.test_share - data.validation_share
        needed = PEOPLE_PER_MIN_COUNT * data.min_count / train_share
        if data.group:
            found.units, found.by_people = timeline.groups[1], True
        elif people and (data.derive or people + (~links.shared).sum() >= needed):
            units = np.zeros(len(timeline.records), dtype=np.int64)
            sequences = timeline.sequence_ids if data.window.length else np.arange(len(units))
            units[sequences[own.examples(plan).first_rows]] = links.units
            found.units = units[sequences]
            found.by_people = 2 * links.shared.sum() > len(links.units)
        return found

    def _split_as_pool(self, own: _Client, plan: Plan) -> tuple[Links, Indices]:
        """Split linked rows as in the whole pool, since a partition sends them to any client."""
        pool = self._layout.pool
        assert pool is not None
        if not (self._pool and is_same_plan(self._pool[0], plan)):
            timeline = Timeline(pool, self._data)
            examples = timeline.examples(plan, labelled=True)
            links = LinkFinder(timeline, examples, plan).links()
            pooled = split_examples(timeline, examples, links, self._seed)
            self._pool = plan, links, examples.first_rows, pooled
        _, links, rows, pooled = self._pool
        indices = rows.searchsorted(
            own.timeline.records.indices_in(pool)[own.examples(plan).first_rows]
        )
        unlinked = LinkFinder(own.timeline, own.examples(plan), Plan()).links()
        assigned = split_examples(own.timeline, own.examples(plan), unlinked, self._seed)
        if not self._data.group:
            is_linked = links.shared[indices] | (links.order is not None)
            assigned = np.where(is_linked, pooled[indices], assigned)
        _, firsts, codes = np.unique(links.units[indices], return_index=True, return_inverse=True)
        return Links(firsts[codes], notices=links.notices), assigned
