"""The clients are found in the files, and their rows are split."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import PartitionSettings
from fedgen_app.datasets.experiments.partitions import assign_units
from fedgen_app.datasets.table import SPLITS
from tests.tables import Read, patients, three_sites, write_sites


def ids(read, client, split):
    return set(read.table(client, split).columns["patient_id"].tolist())


def with_ids(data):
    return data | {"types": {"patient_id": "number"}, "features": ["patient_id"], "min-count": 1}


def test_rows_split_70_10_20_by_the_seed(tmp_path):
    data = with_ids(three_sites(tmp_path))
    read = Read(data)
    assert read.sites.row_counts("b") == {"train": 84, "validation": 12, "test": 24}
    assert len(set.union(*(ids(read, "b", split) for split in SPLITS))) == 120
    test_ids = ids(read, "b", "test")
    assert ids(Read(data), "b", "test") == test_ids != ids(Read(data, seed=1), "b", "test")
    assert Read(data | {"test-share": 0.5}).sites.row_counts("b")["test"] == 60


def test_with_a_time_the_latest_rows_test(tmp_path):
    read = Read(with_ids(three_sites(tmp_path)) | {"time": "seen"})
    train, validation, test = (
        patients()["seen"][[*map(int, ids(read, "a", split))]] for split in SPLITS
    )
    assert train.max() < validation.min() <= validation.max() < test.min()


@pytest.mark.parametrize("people", [6, 40])
def test_a_group_stays_in_one_split(tmp_path, people):
    frames = {
        name: patients(seed=seed).assign(patient_id=np.arange(120) % people)
        for seed, name in enumerate("ab")
    }
    read = Read(with_ids(write_sites(tmp_path, **frames)) | {"group": "patient_id"})
    held = [ids(read, "a", split) | ids(read, "b", split) for split in SPLITS]
    assert sum(map(len, held)) == people
    assert held[0] and held[2]  # noqa: PT018


def test_a_column_names_the_clients_across_files(tmp_path):
    halves = {
        "jan": patients().assign(site=["NA", "EU"] * 60),
        "feb": patients(seed=1).assign(site=["eu ", "07", "07"] * 40),
    }
    read = Read(write_sites(tmp_path, **halves) | {"client": "site", "test-clients": ["7"]})
    sizes = {name: sum(read.sites.row_counts(name).values()) for name in read.sites.names}
    assert sizes == {"07": 80, "EU": 100, "NA": 60}
    assert read.sites.training == ["EU", "NA"]


def test_a_test_file_that_the_pattern_also_matches_does_not_train(tmp_path):
    read = Read(three_sites(tmp_path) | {"test": str(tmp_path / "b.csv")})
    assert read.sites.training == ["a", "c"]
    assert read.sites.row_counts("b") == {"train": 0, "validation": 0, "test": 120}


@given(
    st.integers(1, 60),
    st.integers(0, 400),
    st.integers(1, 8),
    st.sampled_from([1e-300, 1e-3, 0.3, 1e300]),
    st.sampled_from(["iid", "dirichlet"]),
)
def test_no_partition_leaves_a_client_empty(clients, more, classes, alpha, method):
    labels = np.arange(clients + more) % classes
    settings = PartitionSettings(clients=clients, method=method, alpha=alpha)
    owners = assign_units(labels, settings, seed=more)
    assert np.bincount(owners, minlength=clients).min() >= min(10, len(labels) // clients)
    assert (owners == assign_units(labels, settings, seed=more)).all()


def test_a_lower_alpha_skews_more():
    labels = np.arange(10_000) % 10

    def commonest_share(**settings):
        owners = assign_units(labels, PartitionSettings(clients=10, **settings), seed=0)
        by_client = [labels[owners == each] for each in range(10)]
        return np.mean([np.bincount(each).max() / len(each) for each in by_client])

    assert commonest_share() < 0.13
    assert commonest_share(method="dirichlet", alpha=100.0) < 0.15
    assert commonest_share(method="dirichlet", alpha=0.05) > 0.5


def test_a_partition_keeps_groups_whole(tmp_path):
    frame = pd.concat([patients()] * 3)
    data = with_ids(write_sites(tmp_path, all=frame)) | {"group": "patient_id"}
    read = Read(data | {"partition": {"clients": 10, "method": "dirichlet"}})
    assert read.sites.names[::9] == ["client-01", "client-10"]
    assert sum(len(ids(read, name, split)) for name in read.sites.names for split in SPLITS) == 120
    with pytest.raises(FedGenError, match="120 labelled groups cannot fill 121 clients"):
        Read(data | {"partition": {"clients": 121}})


def test_a_link_cannot_bring_a_test_file_into_training(tmp_path):
    data = three_sites(tmp_path / "sites")
    (tmp_path / "link").symlink_to(tmp_path / "sites")
    assert Read(data | {"test": str(tmp_path / "link/c.csv")}).sites.training == ["a", "b"]


def test_a_sites_test_file_shares_its_section_and_gets_a_notice(tmp_path):
    data = three_sites(tmp_path / "sites") | {"sites": {"a": {"factors": {"dose": 2}}}}
    halved = patients().eval("dose = dose / 2")
    write_sites(tmp_path / "sites", a=halved)
    later = patients(seed=7)
    test = write_sites(tmp_path / "later", a=later.eval("dose = dose / 2"))["train"]
    read = Read(data | {"test": test})
    assert read.table("a-test", "test").columns["dose"].tolist() == later["dose"].tolist()
    assert "data.test has rows of a, which also trains" in read.notices


def test_a_folders_unread_files_are_named(tmp_path):
    data = three_sites(tmp_path) | {"train": str(tmp_path)}
    (tmp_path / "d.txt").touch()
    assert "Not read: d.txt" in Read(data).notices
