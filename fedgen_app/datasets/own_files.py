"""The user's files as clients."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fedgen_app import limits
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.cells.guess import guess_type
from fedgen_app.datasets.examples import Examples, Timeline
from fedgen_app.datasets.files.locate import find_sources, name_sites
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.shared import SharedSheets
from fedgen_app.datasets.labels import check_discrete
from fedgen_app.datasets.partitions import deal
from fedgen_app.datasets.plan import Guess, Plan, Sighting, Survey, feature_keys
from fedgen_app.datasets.records import Records
from fedgen_app.datasets.site_file import SiteFile, request_for
from fedgen_app.datasets.spelling import value_key
from fedgen_app.datasets.splits import split_examples
from fedgen_app.datasets.table import SPLITS, Split, Table, factorise, rows_by_code
from fedgen_app.errors import FedGenError, suggest
from fedgen_app.seeds import derive_seed
from fedgen_app.wording import counted

Clients = dict[str, Callable[[], Records]]


class OwnFiles:
    """Where a file is a client, it is opened only on the node that hosts it."""

    def __init__(self, data: DataSettings, seed: int, shared: bool) -> None:
        self._data = data
        self._seed = seed
        self._shared = SharedSheets() if shared else None
        self._files: dict[str, SiteFile] = {}
        self._guesses: dict[str, dict[str, Guess]] = {}
        self._prepared: dict[str, tuple[Timeline, dict[Split, Examples]]] = {}

        test = find_sources(data.test, "test")
        train = [each for each in find_sources(data.train, "train") if each not in test]
        if not train:
            raise FedGenError("Every file of data.train is in data.test too. Leave some to train.")
        self._site_of = dict(zip(train, name_sites(train), strict=True))
        self._site_of |= self._distinct(
            dict(zip(test, name_sites(test), strict=True)), {*self._site_of.values()}
        )
        self._records = self._clients(train, may_partition=True)
        unseen = self._clients(test, may_partition=False)
        names = self._distinct({name: name for name in unseen}, set(self._records))
        self._records |= {names[name]: unseen[name] for name in unseen}
        self.clients = list(self._records)
        self.unseen = list(names.values())
        self._check_site_sections()

    @cached_property
    def classes(self) -> list[str]:
        """Only injected shortcuts need these, and they are for simulations."""
        labels = (each().gather(lambda file: file.labels) for each in self._records.values())
        return sorted({value_key(label) for each in labels for label in set(each)} - {""})

    def row_counts(self, client: str, held_out: bool) -> dict[Split, int]:
        return {split: len(each) for split, each in self._prepare(client, held_out)[1].items()}

    def notices(self, client: str, held_out: bool) -> list[str]:
        timeline = self._prepare(client, held_out)[0]
        sheets = [file.sheet for file, _ in timeline.records.pieces]
        of_files = [
            f"{self._site_of[each.source]}: {text}" for each in sheets for text in each.notices
        ]
        return of_files + [f"{client}: {text}" for text in timeline.notices]

    def survey(self, client: str, held_out: bool) -> Survey:
        timeline = self._prepare(client, held_out)[0]
        sightings = []
        for file, _ in timeline.records.pieces:
            guesses = {} if held_out else self._guess(file)
            for name in file.sheet.names.values():
                guess = guesses.get(name, "empty")
                stepwise = guess not in ("empty", "unreadable", "list", "tokens", "image")
                sightings.append(
                    Sighting(name=name, guess=guess, varies=stepwise and timeline.varies(name))
                )
        return Survey(sightings=sightings)

    def tables(self, client: str, held_out: bool, plan: Plan) -> dict[Split, Table]:
        timeline, splits = self._prepare(client, held_out)
        groups = None
        if self._data.group and not held_out:
            groups = timeline.records.identify(self._data.group, "data.group")[1]
        return {
            split: each.table(plan, self._data, None if groups is None else groups[each.first_rows])
            for split, each in splits.items()
        }

    def close(self) -> None:
        if self._shared:
            self._shared.forget()

    def _open(self, source: str) -> SiteFile:
        if source not in self._files:
            site, read = self._site_of[source], self._shared.read if self._shared else read_source
            file = SiteFile(read(source, request_for(self._data, site, [], [])), self._data, site)
            file.check_settings()
            self._files[source] = file
        return self._files[source]

    def _clients(self, sources: list[str], may_partition: bool) -> Clients:
        column = self._data.client
        if may_partition and self._data.partition.clients:
            return self._partitioned(Records.of(*map(self._open, sources)))
        pooled = [
            each for each in sources if column and (may_partition or self._open(each).has(column))
        ]
        clients: Clients = {
            self._site_of[each]: lambda source=each: Records.of(self._open(source))  # type: ignore[misc]
            for each in sources
            if each not in pooled
        }
        return clients | (self._by_column(Records.of(*map(self._open, pooled))) if pooled else {})

    def _by_column(self, pool: Records) -> Clients:
        column = self._data.client or ""
        keys, codes = pool.identify([column], "data.client")
        if len(keys) > limits.CLIENTS or len(keys) > max(len(pool) / 2, 10):
            raise FedGenError(
                f"data.client: '{column}' has {len(keys):,} different values in {len(pool):,} "
                f"rows. Name the column that tells the site; the limit is {limits.CLIENTS:,}."
            )
        spellings = pool.read(column, "name")
        return {
            Counter(spellings[rows]).most_common(1)[0][0]: lambda rows=rows: pool.only(rows)  # type: ignore[misc]
            for rows in rows_by_code(codes, len(keys))
        }

    def _partitioned(self, pool: Records) -> Clients:
        data, clients = self._data, self._data.partition.clients or 1
        labels = pool.gather(lambda file: file.labels)
        if data.group:
            units, noun = pool.identify(data.group, "data.group")[1], "group"
        elif data.case or data.window.length:
            units, noun = Timeline(pool, data).owners, "case" if data.case else "recording"
        else:
            units, noun = np.arange(len(pool)), "row"
        spellings, codes = factorise(labels)
        keys = [value_key(each, data.match_case) for each in spellings]
        classes = np.full(units.max() + 1, -1)  # of a unit's last labelled row
        classes[units[labels != ""]] = np.unique(keys, return_inverse=True)[1][codes][labels != ""]
        usable = classes >= 0
        if usable.sum() < clients:
            raise FedGenError(
                f"{counted(int(usable.sum()), f'labelled {noun}')} cannot fill {clients:,} "
                "clients. Lower data.partition.clients."
            )
        owners = np.arange(len(classes)) % clients
        owners[usable] = deal(classes[usable], data.partition, derive_seed(self._seed, "partition"))
        return {
            f"client-{number:0{len(str(clients))}}": lambda rows=rows: pool.only(rows)  # type: ignore[misc]
            for number, rows in enumerate(rows_by_code(owners[units], clients), start=1)
        }

    def _prepare(self, client: str, held_out: bool) -> tuple[Timeline, dict[Split, Examples]]:
        if client not in self._prepared:
            timeline = Timeline(self._records[client](), self._data)
            if held_out:
                examples = timeline.examples(labelled=True)
                splits = {split: examples[: len(examples) * (split == "test")] for split in SPLITS}
            else:
                splits = split_examples(timeline, self._seed)
            if not len(splits["test" if held_out else "train"]):
                length = self._data.window.length
                why = f"Lower data.window.length from {length}" if length else "Check data.label"
                raise FedGenError(
                    f"{client} has no labelled {self._data.noun} to use. {why}, or add it to "
                    f"data.skip-clients. {' '.join(timeline.notices)}".strip()
                )
            self._prepared[client] = timeline, splits
        return self._prepared[client]

    def _guess(self, file: SiteFile) -> dict[str, Guess]:
        """From the whole file, so that small clients agree, less the rows of held-out clients."""
        sheet, data = file.sheet, self._data
        if sheet.source not in self._guesses:
            rows = np.arange(len(sheet))
            if data.client and file.has(data.client):
                keys, codes = Records.of(file).identify([data.client], "data.client")
                apart = set(map(value_key, [*data.test_clients, *data.skip_clients]))
                rows = rows[np.array([key not in apart for key in keys])[codes]]
            check_discrete(file.labels[rows], sheet.source, data)
            names = [sheet.names[key] for key in feature_keys(data, sheet.names)]
            self._guesses[sheet.source] = {
                name: guess_type(file.column(name), rows) for name in names
            }
        return self._guesses[sheet.source]

    def _check_site_sections(self) -> None:
        files = set(self._site_of.values())
        for name, site in self._data.sites.items():
            if name not in files and name not in self.clients:
                choices = sorted({*files, *self.clients})
                raise FedGenError(f"data.sites: there is no '{name}'. {suggest(name, choices)}")
            spelling = site.model_dump(exclude_defaults=True, exclude={"factors", "offsets"})
            if name not in files and spelling:
                raise FedGenError(
                    f"data.sites.{name}.{min(spelling)} applies to a file, and {name} has none of "
                    "its own. Only factors and offsets can differ within a file."
                )

    @staticmethod
    def _distinct(names: dict[str, str], taken: set[str]) -> dict[str, str]:
        return {key: f"{name}-test" if name in taken else name for key, name in names.items()}
