"""Find the clients in the user's files, and assign the rows to them."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedgen_app.common import limits
from fedgen_app.common.arrays import Indices, factorize
from fedgen_app.common.errors import FedGenError, PrivateError, suggest
from fedgen_app.common.formatting import join_limited, pluralize
from fedgen_app.common.normalize import as_number, name_key, value_key
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.data import CONVERSIONS, PUBLIC, TEST_SUFFIX, DataSettings
from fedgen_app.datasets.columns.label_kinds import MAX_NUMBERED_CLASSES
from fedgen_app.datasets.experiments.partitions import assign_units
from fedgen_app.datasets.files.locate import (
    find_sources,
    is_one_table,
    name_sites,
    site_aliases,
    skipped_files,
    suffix_of,
)
from fedgen_app.datasets.public.location import credit_for
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.single_client import SingleClient
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import rows_by_code

Clients = dict[str, Callable[[], Records]]
Opener = Callable[[str, DataSettings, str], SiteFile]  # takes a source and its site's name


class _ClientFiles:
    site_of: dict[str, str]  # each source's name under `data.sites`
    records: Clients
    unseen: list[str]
    notices: list[str]
    pool: Records | None = None  # all training rows, if `data.partition` divides them

    def __init__(self, data: DataSettings, opener: Opener) -> None:
        self._data = data
        self._opener = opener
        self._files: dict[str, SiteFile] = {}

    def _open(self, source: str) -> SiteFile:
        if source not in self._files:
            self._files[source] = self._opener(source, self._data, self.site_of[source])
            self._files[source].check_settings()
        return self._files[source]

    def _unread_notices(self) -> list[str]:
        others = skipped_files([*self._data.train, *self._data.test], self.site_of)
        notice = f"Not read: {join_limited(others, 6)}. A pattern such as sites/* takes all."
        return [notice] if others else []


class SingleClientFiles(_ClientFiles):
    """All files belong to one client, except rows that `data.client` assigns to others."""

    def __init__(self, data: DataSettings, opener: Opener, client: SingleClient) -> None:
        super().__init__(data, opener)
        # The test file of a site that also trains is a client of its own.
        self._names = [client.name]
        if client.held_out:
            self._names.append(client.name.removesuffix(TEST_SUFFIX))
        section = next((name for name in self._names if name in data.sites), client.name)
        sources = find_sources(data.train, "test" if client.held_out else "train")
        # Where a column names the clients, a section may be for a file, by any of its names.
        self.site_of = {
            source: next((each for each in site_aliases(source) if each in data.sites), section)
            if data.client
            else section
            for source in sources
        }
        self.records, self.unseen = {client.name: self._rows}, []
        self.notices = [f"{client.name}: {notice}" for notice in self._unread_notices()]

    def _rows(self) -> Records:
        files, column = list(map(self._open, self.site_of)), self._data.client
        pool = Records.of(*files)
        if not (column and any(file.has(column) for file in files)):
            return pool
        keys, codes = pool.identify([column], "data.client")
        if not (own := [key for key in map(name_key, self._names) if key in keys]):
            problem = f"no row has '{self._names[0]}' in '{column}' (data.client)."
            fix = "Name the client as that column does."
            raise PrivateError(f"{problem} {suggest(self._names[0], keys)}", f"{problem} {fix}")
        return pool.subset(np.flatnonzero(codes == keys.index(own[0])))


class FileClients(_ClientFiles):
    """Clients are files, a column's values or partitions. Only a client's node opens its file."""

    def __init__(self, data: DataSettings, seed: int, opener: Opener) -> None:
        super().__init__(data, opener)
        self._seed = seed
        # By real path, or a link could bring a test file into training.
        test = {os.path.realpath(each): each for each in find_sources(data.test, "test")}
        train = {os.path.realpath(each): each for each in find_sources(data.train, "train")}
        training, testing = [train[each] for each in train if each not in test], [*test.values()]
        if not training:
            raise FedGenError("Every file of data.train is in data.test too. Leave some to train.")
        for inner, outer in ((each, str(above)) for each in test for above in Path(each).parents):
            if outer in train and is_one_table(Path(outer)):
                raise FedGenError(
                    f"data.test has {test[inner]}, which is part of {train[outer]} in data.train. "
                    "Train on its partitions, as in ROOT/*, or use data.test-clients."
                )
        if not (data.case or data.window.length) and ".xes" in map(suffix_of, training):
            raise FedGenError("data.train holds XES logs. Name them by a pattern, as in logs/*.xes")
        names = name_sites(training) + name_sites(testing)
        self.site_of = dict(zip([*training, *testing], names, strict=True))
        for source in testing:  # a training site's test file may have a section of its own
            if (own := self.site_of[source] + TEST_SUFFIX) in data.sites:
                self.site_of[source] = own
        self.records = self._find_clients(training, may_partition=True)
        unseen = self._find_clients(testing, may_partition=False)
        self.unseen = [name + TEST_SUFFIX if name in self.records else name for name in unseen]
        self.notices = self._notices([name for name in unseen if name in self.records])
        self.records |= dict(zip(self.unseen, unseen.values(), strict=True))
        self._check_site_sections()

    def _notices(self, in_both: list[str]) -> list[str]:
        public = [each for each in [*self._data.train, *self._data.test] if each.startswith(PUBLIC)]
        notices = list(dict.fromkeys(map(credit_for, public)))
        if in_both:
            notices.append(
                f"data.test has rows of {join_limited(in_both, 4)}, which also trains. They are "
                "reported as an unseen site, but say nothing of new ones."
            )
        return notices + self._unread_notices()

    def _find_clients(self, sources: list[str], may_partition: bool) -> Clients:
        column = self._data.client
        if may_partition and self._data.partition.clients:
            self.pool = Records.of(*map(self._open, sources))
            return self._by_partition(self.pool)
        pooled = [s for s in sources if column and (may_partition or self._open(s).has(column))]
        clients: Clients = {
            self.site_of[each]: lambda source=each: Records.of(self._open(source))  # type: ignore[misc]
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
            Counter(spellings[rows]).most_common(1)[0][0]: lambda rows=rows: pool.subset(rows)  # type: ignore[misc]
            for rows in rows_by_code(codes, len(keys))
        }

    def _by_partition(self, pool: Records) -> Clients:
        data, clients = self._data, self._data.partition.clients or 1
        labels = pool.gather(lambda file: file.labels)
        if data.group:
            units, noun = pool.identify(data.group, "data.group")[1], "group"
        elif data.case or data.window.length:
            units, noun = Timeline(pool, data).sequence_ids, "case" if data.case else "recording"
        else:
            units, noun = np.arange(len(pool)), "row"
        spellings, codes = factorize(labels)
        keys = [value_key(each, data.match_case) for each in spellings]
        classes = np.full(units.max() + 1, -1)  # of a unit's last labelled row
        classes[units[labels != ""]] = _label_classes(keys, data)[codes][labels != ""]
        usable = classes >= 0
        if usable.sum() < clients:
            raise FedGenError(
                f"{pluralize(int(usable.sum()), f'labelled {noun}')} cannot fill {clients:,} "
                "clients. Lower data.partition.clients."
            )
        owners = np.arange(len(classes)) % clients
        owners[usable] = assign_units(
            classes[usable], data.partition, derive_seed(self._seed, "partition")
        )
        return {
            f"client-{number:0{len(str(clients))}}": lambda rows=rows: pool.subset(rows)  # type: ignore[misc]
            for number, rows in enumerate(rows_by_code(owners[units], clients), start=1)
        }

    def _check_site_sections(self) -> None:
        files = set(self.site_of.values())
        for name, site in self._data.sites.items():
            if name not in files and name not in self.records:
                choices = sorted({*files, *self.records})
                raise FedGenError(
                    f"data.sites: there is no '{name}'. {suggest(name, choices)} To run without a "
                    "site, remove its section, or keep its file and use data.skip-clients."
                )
            per_file = site.model_dump(exclude_defaults=True, exclude=set(CONVERSIONS))
            if name not in files and per_file:
                raise FedGenError(
                    f"data.sites.{name}.{min(per_file)} applies to a file, and {name} has none of "
                    "its own. Only recode, factors and offsets can differ within a file."
                )


def _label_classes(keys: list[str], data: DataSettings) -> Indices:
    """Number the labels' classes. Numbers too many to be classes go by their decile."""
    numbers = list(filter(None, map(as_number, keys)))
    is_quantity = data.given_task != "classification" and len(numbers) > MAX_NUMBERED_CLASSES
    if not (is_quantity or data.given_task == "regression"):
        return np.unique_inverse(keys)[1]
    ranks = np.argsort([as_number(each) or 0 for each in keys], kind="stable").argsort()
    return ranks * 10 // len(keys)
