"""Sites that differ agree one schema, and keep their rare values."""

import numpy as np
import pandas as pd
import pytest

from fedgen_app.common import limits
from fedgen_app.common.errors import FedGenError
from tests.tables import Read, patients, write_sites

A, B = patients(seed=0), patients(seed=1)


@pytest.fixture
def read(tmp_path):
    def make(b=B, a=A, **data):
        return Read(write_sites(tmp_path, a=a, b=b) | data)

    return make


def test_types_and_scaling_are_those_of_the_pooled_training_rows(read):
    found = read()
    assert found.types == {
        "cost": "number",
        "dose": "number",
        "seen": "date",
        "smoker": "boolean",
        "ward": "category",
    }
    assert "Left out 'patient_id': it looks like a row identifier" in found.notices
    pooled = np.concatenate([found.table(site).columns["cost"] for site in "ab"])
    cost = found.schema.features[0]
    assert cost.mean == pytest.approx([np.nanmean(pooled), np.isnan(pooled).mean()])
    assert cost.scale[0] == pytest.approx(np.nanstd(pooled))
    assert cost.prepare(np.array([np.nan, 1e99]), None)[:, 0].tolist() == [0, 16]


def test_types_and_features_can_be_chosen(read):
    found = read(types={"Patient ID": "log", "smoker": "category"}, ignore=["seen", "cost"])
    assert found.types == {
        "dose": "number",
        "patient_id": "log",
        "smoker": "category",
        "ward": "category",
    }
    assert read(features=["dose"]).schema.names == ["dose"]


def test_order_case_names_and_units_may_differ(read):
    expected = read().encoded()
    other = B.assign(
        dose=(B["dose"] - 2) / 4, ward=B["ward"].str.upper(), outcome=B["outcome"].str.title()
    )
    other = other.rename(columns={"dose": "amount"}).rename(columns=str.title).iloc[:, ::-1]
    site = {"rename": {"amount": "dose"}, "factors": {"dose": 4}, "offsets": {"dose": 2}}
    np.testing.assert_allclose(read(other, sites={"b": site}).encoded(), expected, atol=1e-6)


def test_units_may_differ_between_the_clients_of_one_file(tmp_path, read):
    expected = read().encoded()
    pooled = pd.concat([A.assign(site="a"), B.assign(site="b", dose=B["dose"] / 4)])
    pooled.to_csv(tmp_path / "all.tsv", sep="\t")
    data = {"train": str(tmp_path / "all.tsv"), "label": "outcome", "client": "site"}
    found = Read(data | {"sites": {"b": {"factors": {"dose": 4}}}})
    np.testing.assert_allclose(found.encoded(), expected, atol=1e-6)


def test_a_site_may_lack_columns_or_values(read):
    lacking = B.assign(cost=np.nan, ward="d", outcome=["dead", "ill", "well"] * 40)
    found = read(lacking.drop(columns="smoker"))
    assert found.schema.task.classes == ["dead", "ill", "well"]
    assert found.schema.features[-1].values == ["a", "b", "d", "ç"]
    assert "b: 'cost' is empty" in found.notices
    assert "b: 'smoker' is empty or absent" in found.notices
    assert np.isfinite(found.encoded()).all()


def test_rare_values_stay_at_their_site(read):
    private = B.assign(weight=np.nan)
    private.loc[:3, "ward"], private.loc[:3, "weight"] = "Quill", 77.125
    private.loc[5, "outcome"] = "Zorn"
    found = read(private, **{"test-share": 0.01, "validation-share": 0.0})
    sent = (
        found.statistics["b"].model_dump_json() + found.sites.profile_columns("b").model_dump_json()
    )
    text = (sent + found.notices).lower()
    assert not [secret for secret in ("quill", "zorn", "77.125") if secret in text]
    assert "Left out 'weight'" in found.notices
    assert "too rare to name outside their site: b (1)" in found.notices
    assert "quill" in read(private, **{"min-count": 1}).schema.features[-2].values


def test_with_groups_a_value_must_be_held_by_several_people(read):
    visits = B.assign(
        patient_id=np.arange(120) // 10, ward=np.where(np.arange(120) < 40, "quill", "a")
    )
    assert "quill" in read(visits).statistics["b"].features["ward"].counts
    assert "quill" not in read(visits, group="patient_id").statistics["b"].features["ward"].counts


@pytest.mark.parametrize(
    ("ours", "theirs", "classes"),
    [
        (["no", "yes"], [0, 1], 2),
        (["False", "True"], ["N", "Y"], 2),
        ([2, 10], ["2.0", "10.0"], ["2", "10"]),
        (["007", "=1"], ["007", "=1"], ["007", "=1"]),
        (["F", "N"], ["N", "F"], ["F", "N"]),
        (["None", "mild"], ["None", "mild"], ["mild", "None"]),
    ],
)
def test_labels_in_any_spelling(read, ours, theirs, classes):
    found = read(B.assign(outcome=theirs * 60)[:60], A.assign(outcome=ours * 60))
    assert found.schema.task.classes == classes or len(found.schema.task.classes) == classes
    if classes == 2:
        targets = found.schema.task.encode_targets(np.array([*map(str, ours + theirs)]))
        assert targets.tolist() == [0, 1, 0, 1]


def test_letter_case_can_tell_classes_apart(read):
    letters = B.assign(outcome=["a", "A", "b"] * 40)
    others = patients(seed=5).assign(outcome=letters.outcome)
    assert len(read(letters, others).schema.task.classes) == 2
    assert read(letters, others, **{"match-case": True}).schema.task.classes == ["A", "a", "b"]


@pytest.mark.parametrize(
    ("label", "truth"), [("dose >= 50", A["dose"] >= 50), ("ward == 'A'", A["ward"] == "a")]
)
def test_a_label_may_be_a_comparison(read, label, truth):
    found = read(label=label, **{"test-clients": "a"})
    assert found.table("a", "test").labels.tolist() == truth.astype(str).tolist()
    assert label.split()[0] not in found.schema.names


def test_rows_without_a_label_are_counted(read):
    found = read(label="cost > 3000")
    assert "a: left out 14 rows without a label" in found.notices
    assert sum(found.sites.row_counts("a").values()) == 106


def test_many_classes_are_fine_if_they_are_codes(tmp_path):
    frame = patients(1200).assign(outcome=np.arange(1200) % 60)
    assert Read(write_sites(tmp_path, a=frame)).schema.task.classes == [*map(str, range(60))]
    data = write_sites(tmp_path, a=frame.assign(outcome=frame["outcome"] + 18))
    with pytest.raises(FedGenError, match=r"data\.task: classification"):
        Read(data)
    assert len(Read(data | {"types": {"outcome": "category"}}).schema.task.classes) == 60


@pytest.mark.parametrize(
    ("b", "data", "message"),
    [
        (B, {"label": "patient_id"}, "too few rows each"),
        (B, {"label": "outcme"}, "Did you mean 'outcome'"),
        (B, {"label": "dose > high"}, "not a number"),
        (B, {"label": "dose > 1000"}, "only 'False'"),
        (B, {"features": ["outcome"]}, "the label"),
        (B, {"ignore": ["wart"]}, "data.ignore.*Did you mean 'ward'"),
        (B, {"ignore": ["dose", "cost", "ward", "smoker", "seen"]}, "No column is left"),
        (B, {"sites": {"c": {}}}, "there is no 'c'"),
        (B, {"sites": {"b": {"factors": {"doze": 2}}}}, "Did you mean 'dose'"),
        (B, {"sites": {"b": {"rename": {"doze": "x"}}}}, "Did you mean 'dose'"),
        (B, {"positive": "il"}, "Did you mean 'ill'"),
        (B, {"client": "patient_id"}, "Name the column that tells the site"),
        (B, {"time": "cost"}, "column 'cost', row 2.*no time"),
        (B.rename(columns={"dose": "mg"}), {}, r"data\.sites\.b\.rename\.mg: dose"),
        (B.rename(columns={"dose": "mg"}), {"test-clients": "b"}, "b: it has no column 'dose'"),
        (B.assign(dose="high"), {}, "'dose' does not .*: number at a; category at b"),
        (B.assign(dose="high"), {"types": {"dose": "number"}}, r"b\.csv, column 'dose', row 2"),
        (B.assign(dose="[1, 2]"), {}, "'dose' does not .*: number at a; vector at b"),
    ],
)
def test_invalid_data_is_refused_with_its_fix(read, b, data, message):
    with pytest.raises(FedGenError, match=message):
        read(b, **data)


@pytest.mark.parametrize(
    ("limit", "message"), [("CATEGORIES", "'ward' has 3"), ("INPUTS", "widest is 'seen'")]
)
def test_limits(read, monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(FedGenError, match=message):
        read()


@pytest.mark.parametrize("label", ["smoker == yes", "smoker == 1", "smoker"])
def test_booleans_are_read_in_any_spelling(read, label):
    booleans = B["smoker"].map({"yes": True, "no": False})
    found = read(B.assign(smoker=booleans), label=label, **{"test-clients": "b"})
    targets = found.schema.task.encode_targets(found.table("b", "test").labels)
    assert targets.tolist() == booleans.tolist()


def test_boolean_spellings_merge_but_three_answers_stay_three(read):
    for answers, classes in [(["Y", "N", "yes", "no"], 2), (["T", "F", "N"], 3), ([0, 1, "N"], 3)]:
        frame = B.assign(outcome=np.resize(answers, 120))
        assert len(read(frame, frame, split="random").schema.task.classes) == classes


def test_codes_that_differ_by_a_zero(read):
    frame = B.assign(outcome=["1.1", "1.10"] * 60, site=["2.1"] * 60 + ["2.10"] * 60)
    found = read(frame, frame, client="site", split="random", **{"match-case": True})
    assert (found.schema.task.classes, found.sites.names) == (["1.1", "1.10"], ["2.1", "2.10"])
    assert read(frame, frame, split="random").schema.task.classes == ["1.1", "1.10"]
    with pytest.raises(FedGenError, match=r"twice.*match-case"):
        read(frame, frame, classes=["a", "A"])


def test_the_index_that_pandas_saves_is_no_feature_unless_asked_for(tmp_path):
    index = "__index_level_0__"
    A[A["dose"] > 45].to_parquet(tmp_path / "a.parquet")
    B.assign(extra=B["dose"]).to_parquet(tmp_path / "b.parquet")  # and no other name for `extra`
    data = {"train": str(tmp_path / "*.parquet"), "label": "outcome"}
    found = Read(data)
    assert index not in found.types
    assert f"Left out '{index}': it is the index that pandas saved" in found.notices
    assert Read(data | {"features": [index]}).types == {index: "number"}
    assert index in Read(data | {"types": {index: "number"}, "ignore": ["extra"]}).types


@pytest.mark.parametrize(
    ("ours", "theirs", "fix", "notice"),
    [
        (["yes", "no", "unknown", 0, 1], [0, 1], {"missing": "unknown"}, "no, yes all differ"),
        ([45_000, 45_300], [44_000, 45_100], {"types": {"due_date": "date"}}, "spreadsheet's"),
    ],
)
def test_a_column_that_may_be_meant_otherwise_gets_a_notice(read, ours, theirs, fix, notice):
    a, b = A.assign(due_date=np.resize(ours, 120)), B.assign(due_date=np.resize(theirs, 120))
    assert read(b, a).notices.count(notice) == 1
    assert notice not in read(b, a, **fix).notices


def test_a_comma_in_a_labels_bound_gets_a_notice(read):
    assert "50,000 is read as 50." in read(label="dose > 50,000").notices
    assert "is read as" not in read(label="dose > 50,5").notices
