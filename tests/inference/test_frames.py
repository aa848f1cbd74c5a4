"""A pandas frame predicts as its file does, or is refused with the reason."""

import numpy as np
import pandas as pd
import pytest

import fedgen_app
from fedgen_app.common.errors import FedGenError
from tests.tables import patients, write_sites


def trained(folder, values):
    frames = {
        name: patients(seed=seed).assign(x=np.random.default_rng(seed).choice(values, 120))
        for seed, name in enumerate("ab")
    }
    data = write_sites(folder / "sites", **frames)
    return fedgen_app.run({"data": data, "rounds": 1, "strategy": "fedavg"}, out=folder / "out")


@pytest.mark.parametrize(
    ("values", "option"),
    [
        (["None", "mild", "severe"], {"keep_default_na": False}),
        (["042", "0042", "4019"], {"dtype": str}),
    ],
)
def test_what_pandas_has_lost_is_named_and_the_advice_works(tmp_path, values, option):
    model, file = trained(tmp_path, values), tmp_path / "sites/a.csv"
    with pytest.raises(FedGenError, match=f"'x' .*read_csv.*{next(iter(option))}="):
        model.predict(pd.read_csv(file))
    np.testing.assert_array_equal(model.encode(pd.read_csv(file, **option)), model.encode(file))


@pytest.mark.parametrize(
    "values", [["NA", "null", "EU", "US"], ["01", "02", "10", ""], ["TRUE", "FALSE", ""]]
)
def test_what_pandas_changes_harmlessly_changes_nothing(tmp_path, values):
    model, file = trained(tmp_path, values), tmp_path / "sites/a.csv"
    np.testing.assert_array_equal(model.encode(pd.read_csv(file)), model.encode(file))
