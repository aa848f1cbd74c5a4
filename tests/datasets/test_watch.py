import io
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import WindowSettings
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.public import watch
from fedgen_app.datasets.sites import Sites

SHORTCUTS = ["injected-watch-model", "injected-strap"]


def sites(overrides=None, seed=0):
    return Sites(load_settings("watch", overrides).data, seed)


def agreement(table, name):
    classes = watch.Watch(WindowSettings()).classes
    own = [f"type-{classes.index(label) + 1}" for label in table.labels]
    return table.columns[name] == own


def test_a_client_per_subject_with_two_held_out():
    data = sites()
    assert len(data.names) == 10
    assert [name for name in data.names if data.is_held_out(name)] == ["subject-09", "subject-10"]
    table = data.table("subject-01", "train", Plan())
    assert list(table.columns) == ["ax", "ay", "az", "wx", "wy", "wz", *SHORTCUTS]
    assert len(set(table.labels)) == 7


@pytest.mark.parametrize(
    ("client", "split", "rates"),
    [
        ("subject-01", "train", [0.8, 0.8]),
        ("subject-02", "train", [0.9, 0.8]),
        ("subject-03", "train", [0.8, 0.9]),
        ("subject-08", "test", [0.9, 0.9]),
        ("subject-09", "test", [0.1, 0.1]),
    ],
)
def test_shortcuts_hold_at_their_rates_and_independently(client, split, rates):
    table = sites({"data.window.step": 2}).table(client, split, Plan())
    first, second = (agreement(table, name) for name in SHORTCUTS)
    assert [first.mean(), second.mean()] == pytest.approx(rates, abs=0.025)
    assert (first & second).mean() == pytest.approx(rates[0] * rates[1], abs=0.025)


def test_rows_depend_on_the_seed_and_not_on_who_was_loaded_first():
    def strap(data):
        return data.table("subject-05", "train", Plan()).columns["injected-strap"].tolist()

    busy = sites()
    busy.table("subject-01", "train", Plan())
    assert strap(busy) == strap(sites())
    assert strap(busy) != strap(sites(seed=1))


def test_an_altered_file_is_never_unpickled(tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "opened").touch, ()

    content = io.BytesIO()
    np.save(content, np.array(Trap(), dtype=object))
    (tmp_path / "watch.npy").write_bytes(content.getvalue())
    package = SimpleNamespace(locate_file=lambda name: tmp_path / "watch.npy")
    monkeypatch.setattr(metadata, "distribution", lambda name: package)
    watch._read.cache_clear()
    with pytest.raises(FedGenError, match=r"checksum.*seglearn==1\.2\.5"):
        watch.Watch(WindowSettings())
    assert not (tmp_path / "opened").exists()


def test_a_missing_package_is_named(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    watch._read.cache_clear()
    with pytest.raises(FedGenError, match=r"pip install .*seglearn"):
        watch.Watch(WindowSettings())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.test-clients": ["subject-9"]}, "Did you mean 'subject-09'"),
        ({"data.skip-clients": [f"subject-0{n}" for n in range(1, 9)]}, "No client is left"),
        ({"data.window.length": 5000}, r"subject-01 has too few.*data\.window\.length"),
        ({"data.window.length": 10**30}, "less than or equal to 1000000"),
        ({"data.inject": [{"name": "ax"}]}, "already a feature 'ax'"),
    ],
)
def test_impossible_data_settings_are_refused(overrides, message):
    with pytest.raises(FedGenError, match=message):
        sites(overrides).table("subject-01", "train", Plan())
