"""The clients that a data set offers, and each one's rows."""

from statistics import fmean
from typing import Protocol

from fedgen_app.config.data import DataSettings, ShortcutSettings
from fedgen_app.datasets.fingerprint import fingerprint, stamps_of
from fedgen_app.datasets.lone import Lone
from fedgen_app.datasets.noise import with_label_noise
from fedgen_app.datasets.plan import Plan, Survey
from fedgen_app.datasets.recent import RecentFiles
from fedgen_app.datasets.shortcuts import inject
from fedgen_app.datasets.statistics import SiteStatistics, describe_table
from fedgen_app.datasets.table import Split, Table
from fedgen_app.datasets.watch import Watch
from fedgen_app.errors import FedGenError, suggest
from fedgen_app.seeds import derive_seed
from fedgen_app.spelling import name_key


class Dataset(Protocol):
    clients: list[str]
    unseen: list[str]  # those that it holds out itself

    @property
    def classes(self) -> list[str]: ...
    def row_counts(self, client: str, held_out: bool) -> dict[Split, int]: ...
    def notices(self, client: str, held_out: bool) -> list[str]: ...
    def survey(self, client: str, held_out: bool) -> Survey: ...
    def sources(self, client: str, held_out: bool) -> list[str]: ...
    def table(self, client: str, held_out: bool, split: Split, plan: Plan) -> Table: ...
    def close(self) -> None: ...


def _open(
    settings: DataSettings, seed: int, shared: bool, lone: Lone | None, files: RecentFiles | None
) -> Dataset:
    if settings.dataset:
        return Watch(settings.window)
    from fedgen_app.datasets.own_files import OwnFiles  # it brings pyarrow

    return OwnFiles(settings, seed, shared, lone, files)


class Sites:
    """Rows are prepared when first asked for, and are the same whichever node asks.

    With `shared`, parsed files go through the disk, for the other processes of this machine.
    With `lone`, all the files are that one client's.
    """

    def __init__(
        self,
        settings: DataSettings,
        seed: int,
        shared: bool = False,
        lone: Lone | None = None,
        files: RecentFiles | None = None,
    ) -> None:
        self._settings = settings
        self._seed = seed
        self._dataset = _open(settings, seed, shared, lone, files)
        self._fingerprints: dict[tuple[str, ...], str] = {}  # many clients may share files
        self._surveys: dict[str, Survey] = {}
        self._statistics: dict[str, tuple[tuple[Plan, bool], SiteStatistics]] = {}
        if lone:
            self.names, self.training = [lone.name], [] if lone.held_out else [lone.name]
            self._positions = dict.fromkeys(self.training, lone.position)
            return
        skipped = self._named("skip-clients", settings.skip_clients)
        unseen = self._named("test-clients", settings.test_clients) | set(self._dataset.unseen)
        self.names = sorted(set(self._dataset.clients) - skipped)
        self.training = [name for name in self.names if name not in unseen]
        if not self.training:
            raise FedGenError(
                "No client is left to train. Shorten data.test-clients or skip-clients."
            )
        self._positions = {name: position for position, name in enumerate(self.training)}

    def is_held_out(self, name: str) -> bool:
        return name not in self._positions

    def row_counts(self, name: str) -> dict[Split, int]:
        return self._dataset.row_counts(name, self.is_held_out(name))

    def notices(self, name: str) -> list[str]:
        return self._dataset.notices(name, self.is_held_out(name))

    def survey(self, name: str) -> Survey:
        if name not in self._surveys:  # a local run asks before it starts, and again by message
            self._surveys[name] = self._dataset.survey(name, self.is_held_out(name))
        return self._surveys[name]

    def sources(self, name: str) -> list[str]:
        return self._dataset.sources(name, self.is_held_out(name))

    def fingerprint(self, name: str) -> str:
        if (sources := tuple(self.sources(name))) not in self._fingerprints:
            self._fingerprints[sources] = fingerprint(stamps_of(sources))
        return self._fingerprints[sources]

    def table(self, name: str, split: Split, plan: Plan) -> Table:
        table = self._dataset.table(name, self.is_held_out(name), split, plan)
        if share := self._settings.label_noise:  # first, so that shortcuts follow the noisy label
            seed = derive_seed(self._seed, "label noise", name, split)
            table = with_label_noise(
                table, share, self._settings.classes or self._dataset.classes, seed
            )
        for number, shortcut in enumerate(self._settings.inject):
            agreement = self._agreement(shortcut, name)
            seed = derive_seed(self._seed, "shortcut", number, name, split)
            table = inject(table, shortcut.name, agreement, self._dataset.classes, seed)
        return table

    def statistics(self, name: str, plan: Plan, raw_windows: bool) -> SiteStatistics:
        """Of a client's training rows; for an unseen site, which tells nobody, of all."""
        known = self._statistics.get(name)
        if known is None or known[0] != (plan, raw_windows):
            table = self.table(name, "test" if self.is_held_out(name) else "train", plan)
            known = (plan, raw_windows), describe_table(table, self._settings, raw_windows)
            self._statistics[name] = known
        return known[1]

    def forget_descriptions(self, names: list[str]) -> None:
        for name in names:
            self._surveys.pop(name, None)
            self._statistics.pop(name, None)

    def close(self) -> None:
        self._dataset.close()

    def _agreement(self, shortcut: ShortcutSettings, name: str) -> float:
        if self.is_held_out(name):
            return shortcut.test
        if self._settings.inject_layout == "mixed":  # the same as drawing a rate for each row
            return fmean(shortcut.train)
        return shortcut.train[self._positions[name] % len(shortcut.train)]

    def _named(self, setting: str, names: list[str]) -> set[str]:
        offered = self._dataset.clients
        by_key = {name_key(name): name for name in offered} | {name: name for name in offered}
        for name in names:
            if name not in by_key and name_key(name) not in by_key:
                raise FedGenError(f"data.{setting}: there is no '{name}'. {suggest(name, offered)}")
        return {by_key.get(name) or by_key[name_key(name)] for name in names}
