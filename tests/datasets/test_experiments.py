"""Label noise and injected shortcuts hold at their rates."""

import numpy as np
import pytest

from tests.tables import Read, patients, write_sites


@pytest.fixture
def data(tmp_path):
    sites = write_sites(tmp_path, **{name: patients(4000, seed) for seed, name in enumerate("abc")})
    return sites | {"test-clients": ["c"], "inject": [{"name": "ink"}]}


def agreement(table):
    return np.mean((table.columns["ink"] == "type-1") == (table.labels == "ill"))


@pytest.mark.parametrize(
    ("layout", "rates"), [("per-client", [0.8, 0.9, 0.1]), ("mixed", [0.85, 0.85, 0.1])]
)
def test_a_shortcut_follows_the_noisy_label_at_its_layouts_rates(data, layout, rates):
    clean, noisy = Read(data), Read(data | {"label-noise": 0.25, "inject-layout": layout})
    for client, split, rate in zip("abc", ["train", "train", "test"], rates, strict=True):
        before, after = (each.table(client, split) for each in (clean, noisy))
        assert np.mean(before.labels != after.labels) == pytest.approx(0.25, abs=0.025)
        assert agreement(after) == pytest.approx(rate, abs=0.02)
    assert noisy.schema.task.classes == clean.schema.task.classes


def test_noise_stays_within_the_listed_classes(data):
    by_ward = data | {"label": "ward", "classes": ["a", "b"], "inject": []}
    before, after = (Read(by_ward | {"label-noise": share}).table().labels for share in (0, 0.25))
    assert ((before == "ç") == (after == "ç")).all()
    assert (before != after).any()


def test_the_oracle_has_the_same_noisy_labels(data):
    noisy = data | {"label-noise": 0.25}
    assert (Read(noisy).table().labels == Read(noisy | {"inject": []}).table().labels).all()
