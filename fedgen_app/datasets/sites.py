"""`Sites` gives access to a data set's clients, and to each one's rows."""

from collections.abc import Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError, suggest
from fedgen_app.common.normalize import name_key
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.data import DataSettings, ShortcutSettings
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.columns.profiles import ColumnReport
from fedgen_app.datasets.differences.compare import compare
from fedgen_app.datasets.experiments.label_noise import with_label_noise
from fedgen_app.datasets.experiments.shortcuts import inject
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.fingerprint import fingerprint, stat_files
from fedgen_app.datasets.overlap import Sketch, sketch
from fedgen_app.datasets.plan import UNPLANNED, Plan, is_same_plan
from fedgen_app.datasets.public.watch import Watch
from fedgen_app.datasets.questions import Findings
from fedgen_app.datasets.rows.labels import OUTCOMES
from fedgen_app.datasets.rows.recent import RecentFiles
from fedgen_app.datasets.rows.single_client import SingleClient
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics, describe_table
from fedgen_app.datasets.table import Kind, Split, Table

if TYPE_CHECKING:
    from fedgen_app.datasets.rows.dataset import FileDataset
    from fedgen_app.datasets.rows.subgroups import Subgroups


class SiteCheck(BaseModel):
    """A site sends this reply once the schema is agreed."""

    rows: dict[str, NonNegativeInt] = {}  # by split, now that linked rows stay together
    findings: Findings = Field(default_factory=Findings)
    sketches: dict[str, Sketch] = {}
    split_record: str = ""
    absent_subgroups: list[str] = []


def too_few_rows(counts: Mapping[Split, int], held_out: bool, settings: Settings) -> str | None:
    """Return why the policy has a site with these rows sit out, or None."""
    noun, min_cell = settings.data.noun, settings.data.min_count
    if held_out and counts["test"] < min_cell:
        return f"it has fewer than {min_cell} {noun}s to test on (min-cell)"
    if not held_out and counts["train"] < (least := settings.privacy.policy.min_rows):
        return (
            f"it has fewer than {least} {noun}s to train on, which its update would show (min-rows)"
        )
    return None


class Dataset(Protocol):
    clients: list[str]
    unseen: list[str]  # those that it holds out itself

    @property
    def classes(self) -> list[str]: ...
    def row_counts(self, client: str, held_out: bool, plan: Plan) -> dict[Split, int]: ...
    def notices(self, client: str) -> list[str]: ...
    def sources(self, client: str) -> list[str]: ...
    def table(self, client: str, held_out: bool, split: Split, plan: Plan) -> Table: ...
    def close(self) -> None: ...


class Sites:
    """Rows are prepared when first asked for, and are the same whichever node asks.

    With `shared`, parsed files go through the disk, for the other processes of this machine.
    With `single_client`, all the files are its own. `device` is for pretrained encoders.
    """

    def __init__(
        self,
        settings: DataSettings,
        seed: int,
        shared: bool = False,
        single_client: SingleClient | None = None,
        files: RecentFiles | None = None,
        device: str = "auto",
    ) -> None:
        self._settings = settings
        self._seed = seed
        if settings.dataset:
            self._dataset: Dataset = Watch(settings.window)
        else:
            from fedgen_app.datasets.rows.dataset import FileDataset  # it brings pyarrow

            self._dataset = FileDataset(settings, seed, shared, single_client, files, device)
        self._fingerprints: dict[tuple[str, ...], str] = {}  # many clients may share files
        self._reports: dict[str, ColumnReport] = {}
        self._statistics: dict[str, tuple[tuple[Plan, bool], SiteStatistics]] = {}
        if single_client:
            self.names, self.training = (
                [single_client.name],
                [] if single_client.held_out else [single_client.name],
            )
            self._positions = dict.fromkeys(self.training, single_client.position)
            return
        skipped = self._resolve("skip-clients", settings.skip_clients)
        unseen = self._resolve("test-clients", settings.test_clients) | set(self._dataset.unseen)
        self.names = sorted(set(self._dataset.clients) - skipped)
        self.training = [name for name in self.names if name not in unseen]
        if not self.training:
            fix = "Shorten data.test-clients or skip-clients."
            raise FedGenError(f"No client is left to train. {fix}")
        self._positions = {name: position for position, name in enumerate(self.training)}

    def is_held_out(self, name: str) -> bool:
        return name not in self._positions

    def row_counts(self, name: str, plan: Plan = UNPLANNED) -> dict[Split, int]:
        return self._dataset.row_counts(name, self.is_held_out(name), plan)

    def notices(self, name: str) -> list[str]:
        return self._dataset.notices(name)

    def profile_columns(self, name: str) -> ColumnReport:
        if name not in self._reports:  # a local run asks before it starts, and again by message
            self._reports[name] = self._files.profile_columns(name)
        return self._reports[name]

    def column_names(self, name: str) -> list[str]:
        return self._files.column_names(name)

    def sources(self, name: str) -> list[str]:
        return self._dataset.sources(name)

    def fingerprint(self, name: str) -> str:
        if (sources := tuple(self.sources(name))) not in self._fingerprints:
            self._fingerprints[sources] = fingerprint(stat_files(sources))
        return self._fingerprints[sources]

    def table(self, name: str, split: Split, plan: Plan) -> Table:
        table = self._dataset.table(name, self.is_held_out(name), split, plan)
        if share := self._settings.label_noise:  # first, so that shortcuts follow the noisy label
            seed = derive_seed(self._seed, "label noise", name, split)
            table = with_label_noise(
                table, share, self._settings.classes or self._dataset.classes, seed
            )
        for number, shortcut in enumerate(self._settings.inject):
            agreement = self._shortcut_agreement(shortcut, name)
            seed = derive_seed(self._seed, "shortcut", number, name, split)
            classes = self._dataset.classes if plan.task == "classification" else OUTCOMES
            cut = plan.label_median if plan.task == "regression" else None
            table = inject(table, shortcut.name, agreement, classes, seed, cut or 0)
        return table

    def people(self, name: str, table: Table, plan: Plan) -> Array | None:
        """Return the person or case of each row of the client's table, if some have several."""
        if self.is_held_out(name) and not self._settings.dataset:
            return self._files.unseen_people(name, plan)
        return table.groups if table.by_people else None

    def subgroups(self, name: str, plan: Plan) -> "Subgroups":
        """Return the client's test rows in each subgroup whose sums may leave the site."""
        table = self.table(name, "test", plan)
        if (people := self.people(name, table, plan)) is None:
            people = np.arange(len(table)) // table.overlap  # windows that share readings are one
        return self._files.subgroups(name, self.is_held_out(name), plan, people)

    def sketch(self, name: str, columns: list[str], key: bytes) -> dict[str, Sketch]:
        hashes = self._files.hashes(name, columns)
        return {column: sketch(each, key) for column, each in hashes.items()}

    def statistics(self, name: str, plan: Plan, raw_windows: bool) -> SiteStatistics:
        """Describe a training client's training rows, or all those of an unseen site."""
        known = self._statistics.get(name)
        if known is None or known[0][1] != raw_windows or not is_same_plan(known[0][0], plan):
            self._statistics[name] = (plan, raw_windows), self._describe(name, plan, raw_windows)[0]
        return self._statistics[name][1]

    def check(
        self, name: str, schema: Schema, key: bytes | None, is_late: bool = False
    ) -> SiteCheck:
        """Compare an unseen or late site with the training sites, and sketch who is at any site."""
        held_out, found = self.is_held_out(name), SiteCheck()
        if not self._settings.dataset and (held_out or is_late):
            statistics, table = self._describe(name, schema.plan, bool(schema.steps), schema)
            self._statistics[name] = (schema.plan, bool(schema.steps)), statistics
            found.findings.extend(statistics.findings)
            asked = {each.column for each in found.findings.questions}
            rows = table if held_out else None
            found.findings.extend(compare(schema, statistics, self._settings, name, rows, asked))
        if self._settings.subgroups:
            found.absent_subgroups = self._files.absent_subgroups(name)
        if not found.findings.questions:
            found.rows = dict(self.row_counts(name, schema.plan).items())
            if key and not self._settings.dataset:
                identities = self._files.identities(name, held_out, schema.plan)
                found.sketches = {column: sketch(each, key) for column, each in identities.items()}
        return found

    def record_splits(self, name: str, plan: Plan) -> str:
        """Store a training client's splits for a later update, and return the record's name."""
        is_fixed = self._settings.dataset or self.is_held_out(name)
        return "" if is_fixed else self._files.record_splits(name, plan)

    def _describe(
        self, name: str, plan: Plan, raw_windows: bool, schema: Schema | None = None
    ) -> tuple[SiteStatistics, Table]:
        """Describe the readable columns of an unseen site's rows, or of the training rows."""
        held_out = self.is_held_out(name)
        findings, failed = Findings(), dict[str, Kind]()
        if not self._settings.dataset:
            known_words = schema.known_words if schema else None
            findings, failed = self._files.findings(name, held_out, plan, known_words)
        readable = [each for each in plan.columns if each.name not in failed]
        plan = plan.model_copy(update={"columns": readable}) if failed else plan
        table = self.table(name, "test" if held_out else "train", plan)
        statistics = describe_table(table, self._settings, raw_windows, plan)
        statistics.findings = findings.at_site(name)
        if failed:
            statistics.kinds = {**statistics.kinds, **failed}
            statistics.features = {**statistics.features, **dict.fromkeys(failed, Statistics())}
        return statistics, table

    @property
    def _files(self) -> "FileDataset":
        return cast("FileDataset", self._dataset)

    def clear_reports(self, names: list[str]) -> None:
        for name in names:
            self._reports.pop(name, None)
            self._statistics.pop(name, None)

    def close(self) -> None:
        self._dataset.close()

    def _shortcut_agreement(self, shortcut: ShortcutSettings, name: str) -> float:
        if self.is_held_out(name):
            return shortcut.test
        if self._settings.inject_layout == "mixed":  # the same as drawing a rate for each row
            return fmean(shortcut.train)
        return shortcut.train[self._positions[name] % len(shortcut.train)]

    def _resolve(self, setting: str, names: list[str]) -> set[str]:
        clients = self._dataset.clients
        by_key = {name_key(name): name for name in clients} | {name: name for name in clients}
        for name in names:
            if name not in by_key and name_key(name) not in by_key:
                raise FedGenError(f"data.{setting}: there is no '{name}'. {suggest(name, clients)}")
        return {by_key.get(name) or by_key[name_key(name)] for name in names}
