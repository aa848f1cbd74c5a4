import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.config.data import DataSettings, WindowSettings
from fedgen_app.config.settings import ModelSettings
from fedgen_app.datasets.features.summaries import summarise
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.public.watch import Recording, split_windows
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.statistics import describe_table
from fedgen_app.datasets.table import SPLITS, Sequences, Table


def clock_windows(readings, length, step, held_out=False):
    """Return windows of a channel that reads the time."""
    recording = Recording(np.arange(readings, dtype=float)[:, None], "a")
    tables = split_windows([recording], ["t"], WindowSettings(length=length, step=step), held_out)
    return {split: table.columns["t"].last(length, 0) for split, table in tables.items()}


def test_windows_are_cut_within_each_stretch_of_time():
    starts = {split: rows[:, 0].tolist() for split, rows in clock_windows(200, 20, 10).items()}
    assert starts == {"train": [*range(0, 121, 10)], "validation": [140], "test": [160, 170, 180]}


@given(st.integers(1, 400), st.integers(2, 40), st.integers(1, 40))
def test_no_reading_is_in_two_splits(readings, length, step):
    windows = clock_windows(readings, length, step)
    in_order = np.concatenate([np.unique(windows[each]) for each in SPLITS])
    assert (np.diff(in_order) > 0).all()


def test_a_held_out_site_only_tests():
    counts = {split: len(rows) for split, rows in clock_windows(200, 20, 10, True).items()}
    assert counts == {"train": 0, "validation": 0, "test": 19}


def test_summaries_by_hand():
    [summaries] = summarise(np.array([[0.0, 4, 0, 4, 2]]))
    quantiles = [0, 0, 0, 2, 4, 4, 4]
    assert summaries == pytest.approx([2, 3.2**0.5, *quantiles, 3.5, 12.75**0.5, 1, 2, 2, 2])


def site(rows, centre, colours, labels):
    generator = np.random.default_rng(rows)
    columns = {
        "signal": Sequences.of(generator.normal(centre, 2, (rows, 6))),
        "colour": np.resize(colours, rows),
        "stuck": Sequences.of(np.full((rows, 6), 0.1)),
    }
    kinds = {"signal": "signal", "colour": "category", "stuck": "signal"}
    return Table(columns, kinds, np.resize(labels, rows))


def agree(tables, raw=False):
    data, plan = DataSettings(train="any.csv"), Plan()
    return Schema.agree(
        [describe_table(each, data, raw, plan) for each in tables],
        plan,
        data,
        ModelSettings(name="cnn" if raw else "mlp"),
    )


SITES = [site(30, 1e6, ["red", "blue"], ["y", "x"]), site(10, 1e6 + 5, ["green"], ["z"])]


@pytest.mark.parametrize("raw", [False, True])
def test_site_statistics_standardise_as_pooled_rows_would(raw):
    schema = agree(SITES, raw)
    inputs = np.concatenate([schema.prepare(each.columns)[:] for each in SITES])
    assert inputs.shape == (40, *schema.row_shape)
    assert schema.feature_of == ([0, 1, 1, 1, 2] if raw else [0] * 15 + [1] * 3 + [2] * 15)
    flat, varying = inputs.reshape(-1, inputs.shape[-1]), np.array(schema.feature_of) < 2
    np.testing.assert_allclose(flat.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(flat.std(axis=0), varying, atol=1e-5)
    assert Schema.model_validate_json(schema.model_dump_json()) == schema


def test_unknown_categories_and_classes_are_tolerated():
    schema = agree(SITES)
    assert schema.task.encode_targets(np.array(["z", "new", "x"])).tolist() == [2, -1, 0]
    colour = schema.features[1]
    assert colour.values == ["blue", "green", "red"]
    [unknown] = colour.expand(colour.prepare(np.array(["pink"]), None), None)
    assert unknown == pytest.approx([-(0.6**0.5), -(3**-0.5), -(0.6**0.5)])
