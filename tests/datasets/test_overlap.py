"""The same people at two sites are counted, and no identifier moves."""

import re

import numpy as np
import pandas as pd
import pytest

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.overlap import hash_texts, overlap_findings, sketch
from tests.support import execute
from tests.tables import Read, patients, three_sites, write_sites


def people(first, seed):
    names = [f"Quill-{first + number // 3}" for number in range(120)]
    return patients(seed=seed).assign(patient_id=names)


def test_nodes_find_shared_people_and_send_neither_identifiers_nor_plain_hashes(clinics):
    for seed, (name, first) in enumerate({"a": 0, "b": 100, "c": 200, "u": 28}.items()):
        people(first, seed).to_csv(clinics.files[name], index=False)

    def run():
        sent = []

        def note(job, client, outcome):
            sent.extend(str(dict(each)) for each in outcome.config_records.values())

        finished = execute(clinics.deployed({"rounds": 1}), clinics.fleet(note))
        return finished, "".join(sent)

    (finished, sent), (_, again) = run(), run()
    assert (
        "The same values of 'patient_id' are at more than one site: a and u share 12. If they name "
        "the same people, the score at an unseen site is too high."
    ) in finished.summary["notices"]
    stored = b"".join(file.read_bytes() for file in finished.folder.path.iterdir())
    assert b"quill-" not in (sent.encode() + stored).lower()  # base 64 has no hyphen
    sketches = [set(re.findall(r'"smallest":"([^"]+)"', each)) for each in (sent, again)]
    assert sketches[0]
    assert sketches[0].isdisjoint(sketches[1])  # each run has its own key


def test_copied_rows_stop_a_run_unless_they_are_said_to_be_chance(tmp_path):
    data = three_sites(tmp_path) | {"ignore": "patient_id"}
    assert "more than one site" not in Read(data).notices
    write_sites(tmp_path, c=pd.concat([patients(seed=2), patients(seed=0)[:30]]).iloc[:, ::-1])
    found = "Identical rows are at more than one site: a and c share 30."
    for held_out in ([], ["c"]):
        with pytest.raises(FedGenError, match=f"(?s){found}.*data.split: random"):
            Read(data | {"test-clients": held_out})
    assert found in Read(data | {"split": "random"}).notices
    assert found in Read(data | {"features": ["dose", "cost"]}).notices
    assert found in Read(data | {"test-clients": ["a", "c"]}).notices


def coarse_rows(seed, rows, visits):
    """Four columns have 1,400 combinations, and a tenth of the labels are missing."""
    draw = np.random.default_rng(seed).integers
    columns = {"age": draw(20, 90, rows), "sex": draw(2, size=rows), "grade": draw(5, size=rows)}
    outcome = np.where(draw(10, size=rows), np.array(["ill", "well"])[draw(2, size=rows)], "")
    return pd.DataFrame(columns).assign(
        smoker=draw(2, size=rows),
        outcome=outcome,
        patient_id=100_000 * seed + np.arange(rows) // visits,
    )


@pytest.mark.parametrize("group", [[], ["patient_id"]])
@pytest.mark.parametrize(("rows", "visits"), [(120, 2), (300, 5), (1500, 5), (600, 60)])
def test_coarse_rows_of_different_people_are_no_copies(tmp_path, rows, visits, group):
    frames = {name: coarse_rows(seed, rows, visits) for seed, name in enumerate("abc")}
    assert "Identical" not in Read(write_sites(tmp_path, **frames) | {"group": group}).notices


def test_rounded_readings_that_look_like_clusters_are_no_copies(tmp_path):
    def readings(draw, rows=300):
        columns = {
            "heat": draw.normal(37, 0.4, rows).round(1),
            "coma": np.where(draw.random(rows) < 0.8, 15, draw.integers(3, 15, rows)),
            "visits": draw.poisson(0.7, rows),
            "pain": draw.integers(1, 6, rows),
            "level": np.where(draw.random(rows) < 0.7, np.nan, draw.normal(5, 1, rows).round(1)),
        }
        return pd.DataFrame(columns).assign(outcome=draw.choice(["ill", "well"], rows))

    frames = {name: readings(np.random.default_rng(seed)) for seed, name in enumerate("ab")}
    notices = Read(write_sites(tmp_path, **frames)).notices
    assert "nearly identical rows stay in one split" in notices
    assert "more than one site" not in notices


def test_copies_are_found_where_each_persons_row_repeats(tmp_path):
    frames = {"a": patients(seed=0), "b": pd.concat([patients(seed=1), patients(seed=0)[:30]])}
    for place, (name, frame) in enumerate(frames.items()):
        numbered = frame.assign(patient_id=1_000 * place + np.arange(len(frame)))
        frames[name] = pd.concat([numbered] * 3)
    with pytest.raises(FedGenError, match=r"Identical rows .* a and b share 30\."):
        Read(write_sites(tmp_path, **frames) | {"group": "patient_id"})


def test_sites_that_each_count_their_rows_from_one_share_nobody(tmp_path):
    frames = {
        name: patients(seed=seed).assign(patient_id=range(1, 121)) for seed, name in enumerate("ab")
    }
    assert "more than one site" not in Read(write_sites(tmp_path, **frames)).notices


def test_a_sample_of_the_hashes_estimates_the_count():
    hashes, key = hash_texts([str(each) for each in range(90_000)]), bytes(16)
    sketches = {"a": {"x": sketch(hashes[:50_000], key)}, "b": {"x": sketch(hashes[30_000:], key)}}
    [notice] = overlap_findings(sketches, set(), DataSettings(train="a.csv"), 1).notices
    count = int(re.search(r"share ([\d,]+)", notice)[1].replace(",", ""))
    assert count == pytest.approx(len(np.intersect1d(hashes[:50_000], hashes[30_000:])), rel=0.1)
