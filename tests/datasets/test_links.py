"""Rows that depend on each other never straddle a split, and independent rows split at random."""

import numpy as np
import pandas as pd
import pytest

from fedgen_app.datasets.table import SPLITS
from tests.tables import Read, write_sites

PEOPLE, VISITS = 90, 6
ROWS = PEOPLE * VISITS


def noise(rows, seed, columns=6):
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    return pd.DataFrame(values, columns=list("pqrstu"[:columns]))


def splits_of(folder, frame, **data):
    """Return each row's split, or -1, and the notices."""
    found = Read(write_sites(folder, a=frame) | data)
    assigned = np.full(len(frame), -1)
    for client in found.sites.names:
        splits = found.sites._files._split(client, False, found.schema.plan).examples
        for index, split in enumerate(SPLITS):
            [(_, rows)] = splits[split].records.pieces
            assigned[rows[splits[split].first_rows]] = index
    return assigned, found.notices


def straddling(assigned, units):
    return int((pd.Series(assigned).groupby(units).nunique() > 1).sum())


def repeated(jitter, seed=0):
    """Return six rows a person in shuffled order, and each row's person."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(range(PEOPLE), VISITS))
    frame = noise(PEOPLE, seed).iloc[who].reset_index(drop=True) + jitter * noise(ROWS, seed + 1)
    return frame.round(4).assign(outcome=rng.choice(["a", "b"], PEOPLE)[who]), who


TIMES = pd.date_range("2024-01-01", periods=ROWS, freq="7h")
EXTRAS = {
    "nothing": {},
    "a counter": {"n": range(ROWS)},
    "a timestamp": {"saved": TIMES},
    "a random key": {"ref": [f"{hash((n, 1.5)) % 16**9:x}z" for n in range(ROWS)]},
}


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize(("jitter", "notice"), [(0, "copies of a row"), (0.03, "nearly identical")])
def test_copies_stay_together_whatever_else_tells_them_apart(tmp_path, jitter, notice, extra):
    frame, who = repeated(jitter)
    assigned, notices = splits_of(tmp_path, frame.assign(**EXTRAS[extra]))
    assert straddling(assigned, who) == 0
    assert np.bincount(assigned) / ROWS == pytest.approx([0.7, 0.1, 0.2], abs=0.03)
    assert notice in notices


def test_the_search_can_be_turned_off(tmp_path):
    frame, who = repeated(0)
    assert straddling(splits_of(tmp_path, frame, split="random")[0], who) > PEOPLE / 2


def test_copies_that_a_partition_deals_to_several_clients_stay_in_one_split(tmp_path):
    frame, who = repeated(0)
    assert straddling(splits_of(tmp_path, frame, partition={"clients": 4})[0], who) == 0


@pytest.mark.parametrize(
    ("name", "encode", "data"),
    [
        ("subject", lambda who: who + 1, {}),
        ("mrn", lambda who: who * 7919 + 100_000, {}),
        ("x", lambda who: [f"{each}@example.org" for each in who], {}),
        ("animal_id", lambda who: [f"A-{each}" for each in who], {"ignore": "animal_id"}),
        ("customer_no", lambda who: who, {"types": {"customer_no": "number"}}),
    ],
)
def test_a_persons_rows_stay_together_though_they_are_not_alike(tmp_path, name, encode, data):
    frame, who = repeated(jitter=10)
    assigned, notices = splits_of(tmp_path, frame.assign(**{name: encode(who)}), **data)
    assert straddling(assigned, who) == 0
    assert {*assigned} == {0, 1, 2}
    assert f"rows with one '{name}' stay in one split" in notices


def test_a_persons_rows_are_known_by_attributes_that_do_not_change(tmp_path):
    (frame, who), rng = repeated(jitter=10), np.random.default_rng(1)
    fixed = {"age": range(20, 90), "height": range(150, 200), "sex": "fm", "region": "nesw"}
    attributes = {name: rng.choice(list(values), PEOPLE)[who] for name, values in fixed.items()}
    assigned, notices = splits_of(tmp_path, frame.assign(**attributes))
    assert straddling(assigned, who) == 0
    assert "agree in many columns" in notices


def test_columns_that_are_derived_from_one_link_no_rows(tmp_path):
    age = np.random.default_rng(0).integers(20, 90, ROWS)
    derived = {"age": age, "born": 2024 - age, "squared": age**2, "decade": age // 10}
    frame = noise(ROWS, 0).assign(outcome=["a", "b"] * (ROWS // 2), **derived)
    assert "agree" not in splits_of(tmp_path, frame)[1]


def test_dates_of_birth_that_predict_the_label_are_no_series(tmp_path):
    age = np.random.default_rng(0).uniform(0, 90, ROWS)
    born = (pd.Timestamp("2024-01-01") - pd.to_timedelta((age * 365).round(), "D")).date
    frame = noise(ROWS, 0).assign(x=born, outcome=np.where(abs(age - 45) > 25, "a", "b"))
    assert "split" not in splits_of(tmp_path, frame)[1]


def test_a_persons_rows_stay_together_in_a_split_by_time(tmp_path):
    frame = noise(ROWS, 0).assign(outcome=["a", "b"] * (ROWS // 2), seen=TIMES)
    who = (np.arange(ROWS) + np.random.default_rng(0).integers(0, 20, ROWS)) // VISITS
    assigned, _ = splits_of(tmp_path, frame.assign(patient_id=who), time="seen")
    assert straddling(assigned, who) == 0
    assert assigned[:99].max() == 0 < assigned[-9:].min()


@pytest.mark.parametrize("data", [{}, {"time": "seen"}])
def test_nearly_equal_times_stay_together(tmp_path, data):
    bursts = np.arange(ROWS) // 7
    seen = TIMES[bursts] + pd.to_timedelta(np.arange(ROWS) % 7, "s")
    frame = noise(ROWS, 0).assign(outcome=["a", "b"] * (ROWS // 2), seen=seen)
    assert straddling(splits_of(tmp_path, frame, **data)[0], bursts) == 0


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("as_lists", [False, True])
def test_no_reading_of_overlapping_windows_is_in_two_splits(tmp_path, as_lists, shuffled):
    rng = np.random.default_rng(0)
    starts = 3 * (rng.permutation(300) if shuffled else np.arange(300))
    readings = starts[:, None] + np.arange(12)
    windows = rng.normal(size=999).round(5)[readings]
    frame = pd.DataFrame({"x": map(str, windows.tolist())} if as_lists else windows).add_prefix("t")
    assigned, _ = splits_of(tmp_path, frame.assign(outcome=rng.choice(["a", "b"], 300)))
    held = [set(readings[assigned == index].flat) for index in range(3)]
    assert len(set.union(*held)) == sum(map(len, held))
    assert min(map(len, held)) > 50


def test_a_series_is_split_in_the_order_of_its_timestamp(tmp_path):
    order = np.random.default_rng(0).permutation(ROWS)
    walk = noise(ROWS, 0).rolling(30, min_periods=1).mean()
    frame = walk.assign(outcome=np.where(walk.p > 0, "a", "b"), seen=TIMES).iloc[order]
    assigned, notices = splits_of(tmp_path, frame)
    assert (np.diff(assigned[np.argsort(order)]) >= 0).all()
    assert "split in the order of 'seen'" in notices


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("coarse", [False, True], ids=["measurements", "few answers"])
def test_independent_rows_split_as_they_would_at_random(tmp_path, seed, coarse):
    frame = (noise(ROWS, seed, 4) > 0) * 1 if coarse else noise(ROWS, seed).round(2)
    frame["outcome"] = np.random.default_rng(seed + 9).choice(["a", "b"], ROWS)
    frame = frame.assign(n=range(ROWS), seen=TIMES)
    assigned, notices = splits_of(tmp_path, frame)
    assert assigned.tolist() == splits_of(tmp_path, frame, split="random")[0].tolist()
    assert "split" not in notices
