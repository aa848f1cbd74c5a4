"""What is rare at a site stays there, and what does leave is small."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.audit import disclosure
from fedgen_app.audit.disclosure import Typical, count_subjects, shareable_rows
from fedgen_app.audit.sketch import COLUMNS
from fedgen_app.config.sources import load_settings
from fedgen_app.queries.audit import AUDIT
from fedgen_app.queries.records import ARRAYS, from_record
from fedgen_app.server.request import RunRequest
from tests.audit.synthetic import Study
from tests.support import PLAIN, execute, tapped_grid

K = 5  # data.min-count
ROWS = st.tuples(st.integers(-1, 3), st.integers(-1, 30), st.booleans())


@given(st.lists(ROWS, min_size=1, max_size=90))
def test_neither_a_class_nor_the_rows_left_over_are_few(rows):
    labels, subjects, described = map(np.array, zip(*rows, strict=True))
    kept = shareable_rows(labels, subjects, described, K)
    for label in set(labels[kept]):
        assert label >= 0
        assert count_subjects(subjects[kept & (labels == label)]) >= K
    if kept.any() and (kept != described).any():
        assert count_subjects(subjects[kept != described]) >= K


def test_a_single_row_of_a_rare_class_takes_four_others_with_it():
    labels = np.array([0] * 20 + [1])
    kept = shareable_rows(labels, np.arange(21), np.ones(21, dtype=bool), K)
    assert np.bincount(labels[kept]).tolist() == [16]


def test_a_small_cell_is_counted_with_another_class():
    ones = [[2, 10], [7, 10], [12, 10]]  # of 30 rows, by class and input
    classes = [(np.arange(30)[:, None] < each) * 1.0 for each in ones]
    typical = [Typical.of(each[::-1], np.arange(30), K) for each in classes]
    shared = disclosure.hide_small_cells(np.array(ones) / 30, np.full(3, 30), typical, K)
    assert (shared * 30).round().tolist() == [[0, 10], [7, 10], [14, 10]]


def test_many_rows_of_one_patient_are_one_exception():
    patients = np.repeat(np.arange(12), 10)
    assert Typical.of((patients[:, None] == 3) * 1.0, patients, K).exceptions.tolist() == [1]


def test_one_rows_value_is_never_taken_for_the_typical_one():
    assert Typical.of(np.arange(1.0, 6)[:, None], np.arange(5), K).value.tolist() == [0]


@pytest.mark.parametrize(
    ("hits", "shared", "exact_total"),
    [([48, 70], {45, 50}, True), ([3, 70], {0, 5}, True), ([49, 100], {45, 50}, False)],
)
def test_a_few_hits_or_misses_are_rounded_without_bias(hits, shared, exact_total):
    repeated = np.repeat(np.array(hits)[:, None], 5000, axis=1)
    rounded = disclosure.random_round(repeated, np.array([50, 100]), K, np.random.default_rng(0))
    assert set(rounded[0]) == shared
    assert rounded.mean(axis=1) == pytest.approx(hits, abs=0.1)
    assert (rounded.sum(axis=0) == sum(hits)).all() == exact_total


def audit_replies(config, folder):
    replies = {}

    def record(job, client, outcome):
        if job.message_type.startswith("query.audit"):
            replies[job.message_type, client] = from_record(outcome[ARRAYS])

    request = RunRequest.fresh(load_settings(config, PLAIN | {"rounds": 1}), folder / "out")
    return execute(request, tapped_grid(record)), replies


def test_a_site_says_nothing_of_its_rare_class_or_rare_cell(tmp_path):
    study = Study(900, ((0.5, 0.5, 0), (0.4, 0.3, 0.3), (0.3, 0.3, 0.4)))
    study.frame.loc[[0, 3, 6], "y"] = 2
    flag = (study.site > 0) & (study.noise() > 0)
    flag[[9, 12]] = True
    data = {"test-share": 0, "test-clients": "2", "validation-share": 0}
    finished, replies = audit_replies(study.config(tmp_path, data, flag=flag), tmp_path)
    profile, index = replies[AUDIT["profile"].name, "0"], finished.model.schema.names.index("flag")
    assert profile["class_rows"][2] == 0
    assert profile["class_rows"].sum() == 300 - K
    assert not profile["class_means"][2].any()
    assert profile["class_means"][:2, index].tolist() == [profile["mean"][index]] * 2
    for half in replies[AUDIT["scatter"].name, "0"]["triangles"]:
        assert np.count_nonzero(half) == 4 * 5 // 2  # the four real columns, and not the flag
    assert {client for _, client in replies} == {"0", "1"}


def test_the_size_of_the_answers_is_bounded_however_wide_the_table(tmp_path):
    study = Study(2000)
    study.frame = study.frame.join(pd.DataFrame(study.noise(400)).add_prefix("w"))
    _, replies = audit_replies(study.config(tmp_path), tmp_path)
    numbers = {
        key[0]: sum(each.size for each in shared.values()) for key, shared in replies.items()
    }
    assert numbers[AUDIT["profile"].name] < 10 * 404
    assert numbers[AUDIT["scatter"].name] == COLUMNS * (COLUMNS + 1) // 2 + 1
    assert numbers[AUDIT["trial"].name] < 6 * COLUMNS
