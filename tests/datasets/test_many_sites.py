"""Thousands of sites can be read, since numbers go in blocks and statistics are packed."""

import gc
import json
import tracemalloc
from dataclasses import asdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.config.data import DataSettings
from fedgen_app.config.settings import ModelSettings
from fedgen_app.datasets import memory_maps
from fedgen_app.datasets.differences import compare
from fedgen_app.datasets.features import blocks, packed
from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.features.packed import PackedStatistics
from fedgen_app.datasets.files.singles import widen
from fedgen_app.datasets.linking import duplicates, links
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.rows import number_block, row_keys
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import SiteStatistics, describe_table
from fedgen_app.datasets.table import Table
from fedgen_app.node.encoded import EncodedRows
from tests.tables import Read, patients, three_sites, write_sites

DATA = DataSettings.model_validate({"train": "*.csv", "label": "y", "classes": ["a", "b"]})

IMPOSSIBLE = [{"missing": 1.5}, {"missing": -1}, {"count": 10}, {"outliers": 10}, {"codes": 2**16}]
IMPOSSIBLE += [
    {"mean": [np.inf]},
    {"variance": [-1]},
    {"quantiles": [1, 2]},
    {"quantiles": [np.inf]},
]


def numbers(rows, seed):
    generator = np.random.default_rng(seed)
    columns = {
        "plain": generator.normal(size=rows),
        "far": generator.normal(1e9, 1, rows),
        "constant": np.full(rows, 0.1),
        "wild": generator.standard_cauchy(rows) ** 5,
        "gappy": np.where(generator.random(rows) < 0.02, np.nan, generator.random(rows)),
    }
    labels = np.resize(np.array(["a", "b"], dtype=object), rows)
    return Table(columns, dict.fromkeys(columns, "number"), labels)


@given(st.integers(1, 400), st.integers(0, 99), st.builds(Plan, robust=st.booleans()))
def test_a_block_of_numbers_gives_exactly_what_each_column_would(rows, seed, plan):
    table, other = numbers(rows, seed), describe_table(numbers(30, seed + 1), DATA, False, plan)
    schema = Schema.agree([other], plan, DATA, ModelSettings())

    def read():
        statistics = describe_table(table, DATA, False, plan).model_dump_json()
        return statistics, schema.prepare(table.columns)[:].tobytes()

    assert "plain" in blocks.prepare_numbers(schema.features, table.columns)[0]
    fast = read()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MAX_BLOCK_CELLS", 0)
        assert not blocks.prepare_numbers(schema.features, table.columns)[0]
        assert read() == fast


@pytest.fixture
def crowd(tmp_path):
    """Return 40 sites in one file, of which some have gaps, outliers, a constant or a shift."""
    frame = pd.DataFrame(dict(numbers(2400, 0).columns)).assign(site=np.arange(2400) % 40)
    frame["flag"], frame["outcome"] = frame.index % 7 % 2, np.where(frame.plain > 0, "a", "b")
    frame.loc[frame.site == 3, "plain"] += 4
    frame.loc[frame.site == 4, "gappy"] = np.nan
    frame.loc[frame.site == 5, "far"] = 1e9
    return write_sites(tmp_path, all=frame) | {"client": "site", "allow-shift": [*frame]}


def as_read(data):
    read = Read(data)
    records = [read.sites.record_splits(name, read.schema.plan) for name in read.sites.names]
    return read.schema.model_dump_json(), read.notices, read.encoded().tobytes(), records


def test_arrays_over_sites_and_columns_give_exactly_what_loops_would(crowd, monkeypatch):
    fast = as_read(crowd)
    assert "distribution shift" in fast[1]
    monkeypatch.setattr(packed, "MIN_STACKED_SITES", 99)
    monkeypatch.setattr(compare, "_alike_numbers", lambda *_: [])
    for module in (blocks, links, row_keys):
        monkeypatch.setattr(module, "MAX_BLOCK_CELLS", 0)
    assert as_read(crowd) == fast


def test_a_mapped_table_gives_exactly_what_one_in_memory_would(tmp_path, monkeypatch):
    patients(300).to_parquet(tmp_path / "a.parquet", row_group_size=100)
    data = {"train": str(tmp_path / "a.parquet"), "label": "outcome"}
    in_memory = as_read(data)
    monkeypatch.setattr(memory_maps, "MIN_MAPPED_CELLS", 1)
    monkeypatch.setattr(memory_maps, "MIN_MAP_BYTES", 5000)
    monkeypatch.setattr(duplicates, "ROWS_AT_ONCE", 64)
    assert as_read(data) == in_memory
    assert not memory_maps.stored(np.ones(9), 1).flags.owndata


def test_a_table_stays_in_memory_if_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEDGEN_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(memory_maps, "_latest", [])
    assert memory_maps.stored(values := np.ones(9), memory_maps.MIN_MAPPED_CELLS) is values


def test_singles_widen_to_their_shortest_decimals():
    generator = np.random.default_rng(0)
    parts = [generator.integers(2**32, size=50_000, dtype=np.uint32).view(np.float32)]
    parts += [generator.normal(size=50_000), 2.0 ** np.arange(-149, 128), np.arange(-999, 999) / 64]
    cells = pa.concat_arrays([*(pa.array(e.astype("f")) for e in parts), pa.nulls(1, pa.float32())])
    printed = cells.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
    np.testing.assert_array_equal(widen(cells).to_numpy(), printed)


@pytest.mark.parametrize(
    "change",
    IMPOSSIBLE,
    ids=str,
)
def test_impossible_statistics_are_refused_when_packed(change):
    def problem(**fields):
        features = {"x": Statistics(**{"count": 9, "mean": [0], "variance": [1]} | fields)}
        site = SiteStatistics(rows=9, classes={}, kinds={"x": "number"}, features=features)
        return site.validation_error(Plan())

    assert not problem()
    assert "impossible" in problem(**change)


def test_packed_statistics_come_back_as_they_were():
    statistics = {
        "number": Statistics(0.25, 3, [0.1], [2.0]),
        "absent": Statistics(missing=1.0),
        "date": Statistics(0.0, 3, [1.0, 2.0], [3.0, 4.0]),
        "category": Statistics(counts={"x": 3}),
        "signal": Statistics(0.0, 9, [1.0], [1.0], longest=3, average_length=3.0),
        "absurd": Statistics(0.0, 10**400, [1.0], [1.0]),
    }
    assert list(PackedStatistics(statistics).items()) == list(statistics.items())
    site = SiteStatistics(rows=4, classes={}, kinds={}, features=statistics)
    assert site.model_dump()["features"] == {name: asdict(statistics[name]) for name in statistics}
    assert SiteStatistics.model_validate_json(site.model_dump_json()) == site


@pytest.fixture
def wide():
    scalars = {
        f"x{at}": Statistics(0.5, 9, [at / 7], [2.0], outliers=1, quantiles=[0.1] * (at % 2 * 3))
        for at in range(packed.MIN_COLUMNS_AS_ROWS)
    }
    features = {"ward": Statistics(counts={"x": 3})} | scalars
    kinds = dict.fromkeys(features, "number") | {"ward": "category"}
    return features, SiteStatistics(rows=9, classes={}, kinds=kinds, features=features)


def test_a_wide_tables_statistics_travel_as_rows_and_come_back_as_they_were(wide):
    features, site = wide
    sent = site.model_dump_json(exclude_defaults=True)
    assert json.loads(sent)["features"]["x0"] == [0.5, 9, 1, 0, 0, 2]
    received = SiteStatistics.model_validate_json(sent)
    assert list(received.features.items()) == list(features.items())
    assert not received.validation_error(Plan())


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ([0, 9], "too few or too many"),
        ([0, 9, 0, 0, 0, 1, *range(8)], "too few or too many"),
        ([0, 8.5, 0, 0, 0, 1], "no whole number"),
        ([0, 9, -1, 0, 0, 1], "no whole number"),
        ([0, 9, 0, np.nan, 0, 1], "no whole number"),
        ([0, 10, 0, 0, 0, 1], "'x0' are impossible"),
        ([0, 9, 0, 0, np.nan, 1], "'x0' are impossible"),
        ([0, 9, 0, 0, 0, 1, 1, 2], "'x0' are impossible"),
    ],
)
def test_an_impossible_row_of_statistics_is_refused(wide, row, problem):
    sent = json.loads(wide[1].model_dump_json())
    sent["features"]["x0"] = row
    try:
        found = SiteStatistics.model_validate_json(json.dumps(sent)).validation_error(Plan())
    except ValueError as error:
        found = str(error)
    assert problem in found


def test_rows_that_are_read_ahead_are_those_that_were_asked_for(monkeypatch):
    monkeypatch.setattr(number_block, "CELLS_READ_AHEAD", 60)
    columns = np.arange(300.0).reshape(3, 100)
    block = number_block.NumberBlock(list(columns))
    in_turn = np.array_split(np.arange(100), 16)
    for rows in [*in_turn, *in_turn[::-1], np.array([99, 0]), np.arange(0), *in_turn]:
        taken = block.take(rows[::-1])
        assert np.array_equal(taken, columns[:, rows[::-1]])
        taken[:] = -1  # it is the caller's to change


def test_a_further_site_takes_little_memory_for_each_column(tmp_path):
    def bytes_freed(clients, columns):
        """What is freed with the sites leaves out the caches, which depend on earlier tests."""
        values = np.random.default_rng(0).normal(size=(1000, columns))
        frame = pd.DataFrame(values).add_prefix("x").assign(outcome=["a", "b"] * 500)
        data = write_sites(tmp_path, all=frame)
        tracemalloc.start()
        read = Read(data | {"partition": {"clients": clients}})
        assert len(read.statistics) == clients
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        del read
        gc.collect()
        left, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held - left

    narrow, wide = ((bytes_freed(40, each) - bytes_freed(10, each)) / 30 for each in (20, 220))
    assert narrow < 16_000
    assert (wide - narrow) / 200 < 80


def test_rows_that_are_no_larger_expanded_do_not_count_against_the_memory_limit(tmp_path):
    def kept(**choice):
        read = Read(three_sites(tmp_path) | choice)

        def encode(client, split):
            table = read.table(client, split)
            targets = read.schema.task.encode_targets(table.labels)
            return read.schema.prepare(table.columns), {"targets": targets}

        room = len(read.table()) * read.schema.row_shape[0]
        rows = EncodedRows(read.schema, encode, torch.device("cpu"), room)
        return [torch.is_tensor(rows.of(name, "train").inputs) for name in "abc"]

    assert kept(features=["dose", "cost"]) == [True, True, True]
    assert kept(features=["ward"]) == [True, False, False]
