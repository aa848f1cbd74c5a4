"""Sentinels and outliers move no statistic, and no statistic reveals a row."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.datasets.cells.sentinels import distinct_values, find_sentinels
from fedgen_app.datasets.features.robust import moments, pool_quantiles, quantiles
from tests.tables import Read, answered, patients, questions_about, write_sites

OCTILES = np.arange(1, 8) / 8


def with_dose(folder, value, every):
    frames = {name: patients(240, seed) for seed, name in enumerate("abc")}
    for frame in frames.values():
        frame.loc[3::every, "dose"] = value
    return write_sites(folder, **frames)


def dose_of(read):
    return next(each for each in read.schema.features if each.name == "dose")


@pytest.mark.parametrize("every", [3, 12, 240])
@pytest.mark.parametrize("code", [-9999, -999.9, 999, 8888, -32768, 65535, 9.96921e36, np.inf])
def test_a_sentinel_reads_as_an_empty_cell(tmp_path, code, every):
    found = Read(with_dose(tmp_path / "coded", code, every))
    empty = Read(with_dose(tmp_path / "empty", np.nan, every))
    np.testing.assert_array_equal(found.encoded(), empty.encoded())
    assert "counts as missing. If it is real, set data.missing.dose: []" in found.notices


def test_a_far_value_that_repeats_is_a_category_and_moves_no_number(tmp_path):
    found = dose_of(Read(with_dose(tmp_path / "coded", 4711.5, 12)))
    assert found.number == dose_of(Read(with_dose(tmp_path / "empty", np.nan, 12)))
    assert found.category.values == ["4711.5"]


def test_an_infinite_value_does_not_spoil_a_reply(tmp_path):
    column_report = Read(with_dose(tmp_path, np.inf, 80)).sites.profile_columns("a")
    assert type(column_report).model_validate_json(column_report.model_dump_json()) == column_report


def test_a_usual_value_is_no_sentinel_among_a_few_new_rows(tmp_path):
    usual = patients(240).assign(dose=100 - np.random.default_rng(0).gamma(2, 2, 240).round())
    few = patients(30).assign(dose=[99, 98, 97] * 9 + [90, 91, 92])
    data = write_sites(tmp_path, a=usual, b=few)
    assert np.isfinite(Read(data | {"test-clients": "b"}).table("b", "test").columns["dose"]).all()


def test_a_sentinel_can_be_declared_real(tmp_path):
    found = Read(with_dose(tmp_path, 999, 12) | {"missing": {"dose": []}})
    assert 999 in found.table().columns["dose"]


def test_a_placeholder_date_is_missing(tmp_path):
    def read(placeholder):
        frame = patients(240)
        frame.loc[::10, "seen"] = placeholder
        return Read(write_sites(tmp_path, a=frame)).encoded()

    for placeholder in ("1900-01-01", "9999-12-31", "1970-01-01"):
        np.testing.assert_array_equal(read(placeholder), read(None))


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.normal(size=900).round(1),
        lambda rng: rng.lognormal(3, 1.5, 900).round(),
        lambda rng: rng.integers(0, 100, 900),
        lambda rng: rng.integers(-1, 2, 900),
        lambda rng: rng.poisson(0.3, 900),
        lambda rng: rng.normal(95, 5, 900).round().clip(max=99),
        lambda rng: rng.exponential(40, 900) * (rng.random(900) < 0.2),
    ],
)
def test_ordinary_numbers_hold_no_sentinel(make):
    for seed in range(20):
        values = make(np.random.default_rng(seed)).astype(float)
        assert find_sentinels(*distinct_values(values)) == []


def test_a_sentinel_in_the_label_is_a_question(tmp_path):
    data = with_dose(tmp_path, -999, 12) | {"label": "dose > 50"}
    questions = questions_about(data)
    assert "the label 'dose' has -999" in questions
    assert "left out 20 rows without a label" in Read(answered(data, questions)).notices


@pytest.mark.parametrize("outlier", [6200, -5e4, 1e12])
def test_an_outlier_moves_neither_the_centre_nor_the_scale(tmp_path, outlier):
    data = with_dose(tmp_path, outlier, 80) | {"test-share": 0.01, "validation-share": 0.0}
    robust, standard = dose_of(Read(data)), dose_of(Read(data | {"scaling": "standard"}))
    assert (robust.mean[0], robust.scale[0]) == pytest.approx((50, 10), abs=0.7)
    assert standard.scale[0] > 500


@given(st.integers(30, 400), st.integers(0, 99))
def test_without_outliers_the_moments_are_numpys(rows, seed):
    block = np.random.default_rng(seed).uniform(-3, 8, (3, rows))
    block[1, ::7] = np.nan
    found = moments(block, np.sort(block), robust=True, hide_rare=True)
    np.testing.assert_allclose(found.mean, np.nanmean(block, axis=1))
    np.testing.assert_allclose(found.variance, np.nanvar(block, axis=1))


def test_the_one_row_that_differs_is_not_in_the_mean():
    block = np.array([[0.0] * 99 + [73.2]])
    found = moments(block, block, robust=True, hide_rare=True)
    assert (found.mean.tolist(), found.variance.tolist()) == ([0], [0])


def test_a_quantile_is_the_mean_of_neighbours():
    [squares] = quantiles(np.arange(20.0)[None] ** 2, 5)
    assert squares == [np.mean(np.arange(start, start + 5) ** 2) for start in (3, 8, 13)]


@given(st.integers(1, 300), st.integers(0, 99))
def test_no_quantile_is_a_rows_value_or_depends_on_an_extreme(rows, seed):
    values = np.sort(np.random.default_rng(seed).lognormal(size=(1, rows)))
    [shared] = quantiles(values, 5)
    assert len(shared) == {0: 0, 1: 1, 2: 3, 3: 3}.get(rows // 10, 7)
    assert not {*shared} & {*values[0]}
    values[0, 0], values[0, -1] = -1e9, 1e9
    assert quantiles(values, 5) == [shared]


def test_a_quantile_beside_equal_values_does_not_show_the_next_one():
    assert quantiles(np.array([[0.0] * 7 + [3.7, 8, 9]]), 5) == [[0]]


def test_pooled_quantiles_are_near_those_of_the_pooled_rows():
    rng = np.random.default_rng(0)
    sites = [np.sort(rng.normal(mean, 1, rows)) for mean, rows in [(0, 900), (1, 400), (0.5, 30)]]
    pooled = pool_quantiles([quantiles(each[None], 5)[0] for each in sites], [*map(len, sites)])
    ranks = np.sort(np.concatenate(sites)).searchsorted(pooled) / sum(map(len, sites))
    np.testing.assert_allclose(ranks, OCTILES, atol=0.025)


def test_a_later_date_counts_as_the_latest_that_the_network_knows(tmp_path):
    frame = patients(240).assign(seen=pd.date_range("2024-03-01", periods=240, freq="6h"))
    [seen] = Read(write_sites(tmp_path, a=frame) | {"features": "seen"}).schema.features
    times = pd.Timestamp("2024-07-01").timestamp() + np.array([0, 7e3 * 86400])
    soon, late = seen.prepare(times, None)
    np.testing.assert_allclose(soon, late, atol=1e-5)
    assert soon[0] == pytest.approx(2.5)
