import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedgen_app
from fedgen_app.datasets.features.summaries import spectrum_and_shape, summarise_sequences
from fedgen_app.datasets.table import Sequences


def test_a_wave_shows_in_its_lags_and_its_band():
    wave = np.sin(2 * np.pi * np.arange(128) / 6.4)[None]  # 20 of 64 cycles: the third band
    [found] = spectrum_and_shape(wave)
    lags = np.array([1, 2, 4, 8, 16, 32])
    assert found[:6] == pytest.approx(np.cos(2 * np.pi * lags / 6.4) * (1 - lags / 128), abs=0.01)
    assert (found[6:14] > -9).tolist() == [False, False, True, *[False] * 5]
    np.testing.assert_allclose(spectrum_and_shape(1000 * wave - 7)[0], found, atol=1e-9)


def test_shape_is_the_skewness_and_kurtosis():
    signal = np.random.default_rng(0).exponential(size=50)
    expected = []
    for each in (signal, np.diff(signal)):
        expected += [stats.skew(each), np.log1p(stats.kurtosis(each, fisher=False))]
    assert spectrum_and_shape(signal[None])[0, 14:] == pytest.approx(expected)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=40))
def test_any_signal_has_finite_summaries_that_begin_with_the_basic_ones(readings):
    signal = Sequences.of(np.array([readings]))
    rich = summarise_sequences(signal, rich=True)
    assert np.isfinite(rich).all()
    assert rich[:, :15].tolist() == summarise_sequences(signal).tolist()


def test_a_saved_model_makes_them_again(tmp_path):
    def frame(seed):
        noise = np.random.default_rng(seed).normal(size=(200, 40))
        echo = (noise[:, 8:] + np.resize([1, -1], 200)[:, None] * noise[:, :-8]).tolist()
        return pd.DataFrame({"sound": echo, "label": ["same", "inverted"] * 100})

    for seed, name in enumerate(["old", "new"]):
        frame(seed).to_parquet(tmp_path / f"{name}.parquet")
    data = {"train": tmp_path / "old.parquet", "test": tmp_path / "new.parquet"}
    config = {"data": data | {"summaries": "rich"}, "strategy": "fedavg", "rounds": 20}
    model = fedgen_app.run(config, out=tmp_path / "out")
    assert model.evaluate(frame(1))["accuracy"] == model.summary["test_accuracy"] > 0.9
