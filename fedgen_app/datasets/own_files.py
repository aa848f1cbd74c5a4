"""The user's files as a data set: each client's survey, examples and notices."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import value_key
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.cell_findings import read_columns
from fedgen_app.datasets.clients import FileClients, LoneClient
from fedgen_app.datasets.examples import Examples, Timeline, kind_of
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.shared import SharedSheets
from fedgen_app.datasets.labels import LabelRule
from fedgen_app.datasets.linking.links import LinkFinder, Links
from fedgen_app.datasets.overlap import WHOLE_ROWS, Hashes
from fedgen_app.datasets.plan import Plan, is_same_plan, other_name_findings
from fedgen_app.datasets.profiles import ColumnReport
from fedgen_app.datasets.questions import Findings
from fedgen_app.datasets.recent import RecentFiles
from fedgen_app.datasets.single_client import SingleClient
from fedgen_app.datasets.site_file import SiteFile
from fedgen_app.datasets.splits import place_examples, place_readings
from fedgen_app.datasets.surveys import label_questions, survey_client, survey_file
from fedgen_app.datasets.table import SPLITS, Indices, Kind, Split, Table

# So many people are needed before a figure must rest on `min-count` of them, and not of their rows.
PEOPLE_PER_MIN_COUNT = 2


@dataclass
class _Client:
    timeline: Timeline
    examples: Examples  # all of them, before any split cuts a recording
    notices: list[str] = field(default_factory=list)


@dataclass
class _Splits:
    """A client's examples by split, under one plan."""

    plan: Plan
    examples: dict[Split, Examples]
    units: Indices | None = None  # by row of the client, if some rows are linked
    by_people: bool = False
    row_hashes: Hashes | None = None
    notices: list[str] = field(default_factory=list)


class OwnFiles:
    def __init__(
        self,
        data: DataSettings,
        seed: int,
        shared: bool,
        lone: SingleClient | None,
        files: RecentFiles | None,
        device: str,
    ) -> None:
        self._data = data
        self._seed = seed
        self._shared = SharedSheets() if shared else None
        self._lone = lone
        read = self._shared.read if self._shared else read_source
        self._open = files.open if files else partial(SiteFile.opened, read)
        self._device = device
        self._found = (
            LoneClient(data, self._opener, lone) if lone else FileClients(data, seed, self._opener)
        )
        self._surveys: dict[str, ColumnReport] = {}  # by source
        self._clients: dict[str, _Client] = {}
        self._splits: dict[tuple[str, bool], _Splits] = {}  # by client, and whether linked
        self._pool: tuple[Plan, Links, Indices, Indices] | None = None
        self.clients = list(self._found.records)
        self.unseen = self._found.unseen

    @cached_property
    def classes(self) -> list[str]:
        """Only injected shortcuts and label noise need these."""
        if self._lone:
            if not self._data.classes:
                setting = "data.inject" if self._data.inject else "data.label-noise"
                raise FedGenError(f"{setting} on real nodes needs data.classes. List them.")
            return sorted({*map(value_key, self._data.classes)})
        labels = (each().gather(lambda file: file.labels) for each in self._found.records.values())
        return sorted({value_key(label) for each in labels for label in set(each)} - {""})

    def row_counts(self, client: str, held_out: bool, plan: Plan) -> dict[Split, int]:
        return {
            split: len(each) for split, each in self._split(client, held_out, plan).examples.items()
        }

    def notices(self, client: str) -> list[str]:
        sheets = [file.sheet for file in self._files(client)]
        of_files = [
            f"{self._found.site_of[each.source]}: {text}"
            for each in sheets
            for text in each.notices
        ]
        of_label = LabelRule.parse(self._data.label, sheets[0].names).notices
        of_rows = [f"{client}: {text}" for text in self._client(client).notices]
        return self._found.notices + of_label + of_files + of_rows

    def sources(self, client: str) -> list[str]:
        return [file.sheet.source for file in self._files(client)]

    def survey(self, client: str) -> ColumnReport:
        for file in self._files(client):
            if file.sheet.source not in self._surveys:
                self._surveys[file.sheet.source] = survey_file(file)
        files = [self._surveys[source] for source in self.sources(client)]
        return survey_client(self._client(client).timeline, files)

    def findings(
        self, client: str, held_out: bool, plan: Plan, known_words: dict[str, list[str]] | None
    ) -> tuple[Findings, dict[str, Kind]]:
        """Return what reading and splitting showed, and the kinds of any unreadable columns."""
        found, failed = read_columns(self._client(client).timeline.records, plan, known_words)
        if known_words is not None:  # the server has had no survey of these files
            for file in self._files(client):
                found.questions += other_name_findings(file.sheet.names, plan, self._data)
                found.questions += label_questions(file)
        if not failed:
            found.notices += self._split(client, held_out, plan).notices
        return found, {
            each.name: kind_of(each, self._data) for each in plan.columns if each.name in failed
        }

    def identities(self, client: str, held_out: bool, plan: Plan) -> dict[str, Hashes]:
        """Hash the client's identifiers, and its whole rows if chance would not repeat them."""
        own, splits = self._client(client), self._split(client, held_out, plan)
        found = self.hashes(client, [*plan.identifiers, *self._data.group[-1:]])
        if self._data.noun == "row" and plan.columns:
            rows = splits.row_hashes
            rows = LinkFinder(own.timeline, own.examples, plan).row_hashes if rows is None else rows
            independent = len(rows) if splits.units is None else len(np.unique(splits.units))
            if 1 + np.count_nonzero(np.diff(np.sort(rows))) >= 0.99 * independent:
                found[WHOLE_ROWS] = rows
        return found

    def hashes(self, client: str, columns: list[str]) -> dict[str, Hashes]:
        records = self._client(client).timeline.records
        return {name: records.read(name, "hash") for name in columns}

    def table(self, client: str, held_out: bool, split: Split, plan: Plan) -> Table:
        timeline, splits = self._client(client).timeline, self._split(client, held_out, plan)
        examples, windows = splits.examples[split], bool(self._data.window.length)
        table = replace(examples.table(plan, self._data), interval=timeline.interval)
        if held_out:
            return table
        return replace(
            table,
            groups=self._holders(splits, examples),
            times=timeline.times[examples.first_rows] if self._data.time or windows else None,
            recordings=timeline.owners[examples.first_rows] if windows else None,
            by_people=splits.by_people,
        )

    def close(self) -> None:
        if self._shared:
            self._shared.forget()

    def _opener(self, source: str, data: DataSettings, site: str) -> SiteFile:
        file = self._open(source, data, site)
        file.device = self._device
        return file

    def _files(self, client: str) -> list[SiteFile]:
        return [file for file, _ in self._client(client).timeline.records.pieces]

    def _holders(self, splits: _Splits, examples: Examples) -> Indices | None:
        """Who each example counts as when asking if a value is rare; -1 is for nobody."""
        window = self._data.window
        if splits.units is not None and (splits.by_people or not window.length):
            return splits.units[examples.first_rows]
        if not window.length:
            return None
        # One row is in many windows, so only windows that do not overlap count.
        places = np.arange(len(examples))
        return np.where(places % window.overlap, -1, places)

    def _client(self, client: str) -> _Client:
        if client not in self._clients:
            timeline = Timeline(self._found.records[client](), self._data)
            examples = timeline.examples(labelled=True)
            self._clients[client] = _Client(timeline, examples, list(timeline.notices))
        return self._clients[client]

    def _split(self, client: str, held_out: bool, plan: Plan) -> _Splits:
        known = self._splits.get((client, plan.linked))
        if known and (not plan.linked or is_same_plan(known.plan, plan)):
            return known
        own = self._client(client)
        if held_out or not len(own.examples):
            found = _Splits(
                plan,
                {each: own.examples[: len(own.examples) * (each == "test")] for each in SPLITS},
            )
        else:
            found = self._split_training(own, plan)
        if not len(found.examples["test" if held_out else "train"]):
            length = self._data.window.length
            why = f"Lower data.window.length from {length}" if length else "Check data.label"
            raise FedGenError(
                f"{client} has no labelled {self._data.noun} to use. {why}, or add it to "
                f"data.skip-clients. {' '.join(dict.fromkeys(own.timeline.notices))}".strip()
            )
        self._splits[client, plan.linked] = found
        return found

    def _split_training(self, own: _Client, plan: Plan) -> _Splits:
        timeline, examples, data = own.timeline, own.examples, self._data
        finder = LinkFinder(timeline, examples, plan)
        if self._found.pool and plan.linked and not (data.window.length or data.case):
            links, places = self._as_in_the_pool(own, plan)
        elif data.window.length:
            links = finder.links()
            parts = place_readings(timeline, examples, links, self._seed)
            examples = timeline.examples(labelled=True, parts=parts)
            places = parts[examples.first_rows]
        else:
            links = finder.links()
            places = place_examples(timeline, examples, links, self._seed)
        splits = {split: examples[places == place] for place, split in enumerate(SPLITS)}
        found = _Splits(
            plan, splits, row_hashes=vars(finder).get("row_hashes"), notices=links.notices
        )
        people = len(np.unique(links.units[links.shared])) if links.shared.any() else 0
        has_enough = people + (~links.shared).sum() >= PEOPLE_PER_MIN_COUNT * data.min_count / (
            1 - data.test_share - data.validation_share
        )
        if data.group:
            found.units, found.by_people = timeline.groups[1], True
        elif people and has_enough:
            by_owner = np.zeros(len(timeline.records), dtype=np.int64)
            owners = timeline.owners if data.window.length else np.arange(len(by_owner))
            by_owner[owners[own.examples.first_rows]] = links.units
            found.units, found.by_people = (
                by_owner[owners],
                2 * links.shared.sum() > len(links.units),
            )
        return found

    def _as_in_the_pool(self, own: _Client, plan: Plan) -> tuple[Links, Indices]:
        """Place linked rows as in the whole pool, since a partition deals them to any client."""
        pool = self._found.pool
        assert pool is not None
        if not (self._pool and is_same_plan(self._pool[0], plan)):
            timeline = Timeline(pool, self._data)
            examples = timeline.examples(labelled=True)
            links = LinkFinder(timeline, examples, plan).links()
            self._pool = (
                plan,
                links,
                examples.first_rows,
                place_examples(timeline, examples, links, self._seed),
            )
        _, links, rows, pooled = self._pool
        mine = rows.searchsorted(own.timeline.records.places_in(pool)[own.examples.first_rows])
        alone = LinkFinder(own.timeline, own.examples, Plan()).links()
        places = place_examples(own.timeline, own.examples, alone, self._seed)
        if not self._data.group:
            places = np.where(links.shared[mine] | (links.order is not None), pooled[mine], places)
        _, firsts, codes = np.unique(links.units[mine], return_index=True, return_inverse=True)
        return Links(firsts[codes], notices=links.notices), places
