import re

import pandas as pd
import pytest

from fedgen_app.cli import app
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.sources import load_settings
from tests.tables import patients, three_sites, write_sites


@pytest.fixture
def fedgen(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        app(list(arguments), standalone_mode=False)
        return capsys.readouterr().out

    return call


def test_a_draft_reads_its_files_from_wherever_it_is_saved(tmp_path, fedgen):
    three_sites(tmp_path / "sites")
    fedgen("init", "sites/a.csv", "sites/b.csv", "sites/c.csv", "--out", "configs/my.yaml")
    assert "train: ../sites/*.csv" in (tmp_path / "configs/my.yaml").read_text()
    shown = fedgen("check", "configs/my.yaml")
    for line in [
        r"3 training sites, 0 unseen sites, 5 features",
        r"Classes of 'outcome': ill, well",
        r"b: 120 rows, of which 84 train, 12 validate, 24 test",
        r"  cost +number +\d+ ± \d+; [\d.]+% missing",
        r"Note: Left out 'patient_id'",
    ]:
        assert re.search(line, shown)
    assert not (tmp_path / "runs").exists()
    with pytest.raises(FedGenError, match="exists"):
        fedgen("init", "sites", "--out", "configs/my.yaml")


def test_awkward_names_stay_text_in_a_draft(tmp_path, fedgen):
    names = {"outcome": "No", "dose": "a: b # c", "seen": "[1.0]"}
    names |= {"ward": "x\nrounds: 99", "cost": "\x1b[2J"}
    write_sites(tmp_path, all=patients().rename(columns=names).assign(Site=["p", "q"] * 60))
    draft = fedgen("init", "all.csv", "--label", "No")
    (tmp_path / "my.yaml").write_text(re.sub(r"# (types:|  (?!#))", r"\1", draft))
    settings = load_settings("my.yaml")
    assert (settings.data.label, settings.data.client, settings.rounds) == ("No", "Site", 100)
    assert settings.data.types["a: b # c"] == "number"
    assert "\x1b" not in draft + fedgen("check", "my.yaml")


def test_a_draft_for_one_file_without_a_header(tmp_path, fedgen):
    rows = pd.concat([patients()] * 2)[["dose", "cost"]].assign(y=[0, 1] * 120)
    rows.to_csv("f.data", header=False, index=False)
    fedgen("init", "f.data", "--out", "my.yaml")
    assert "3 training sites" in fedgen("check", "my.yaml")
    assert load_settings("my.yaml").data.label == "column-3"


@pytest.mark.parametrize(
    ("content", "has_header"),
    [
        (patients().to_csv(header=False, index=False), False),
        ("W-1,yes,yes,ill\nW-2,no,yes,well\nW-3,yes,no,ill\n", False),
        ("A1,A2,A3,A4\nA11,A21,A31,6\nA12,A22,A31,9\n", True),
        ("text,spam\nhello,ham\nbuy now,spam\n", True),
        ("ward,smoker\na,yes\nward,smoker\nb,no\n", True),
    ],
    ids=["patients", "words", "codes", "label", "joined"],
)
def test_a_first_row_like_the_others_is_no_header(tmp_path, fedgen, content, has_header):
    (tmp_path / "f.csv").write_text(content, encoding="utf-8")
    assert ("header: false" not in fedgen("init", "f.csv")) == has_header


def test_a_draft_suggests_the_people_as_the_group_and_not_the_rows(tmp_path, fedgen):
    rows = patients().rename(columns={"patient_id": "visit_id"})
    write_sites(tmp_path, once=rows, often=rows.assign(mrn=[n // 4 for n in range(120)]))
    assert "# group: mrn " in fedgen("init", "often.csv")
    assert "# group: COLUMN " in fedgen("init", "once.csv")


def test_a_draft_keeps_a_public_address(tmp_path, fedgen, monkeypatch):
    monkeypatch.setenv("FEDGEN_DATA", str(tmp_path))
    three_sites(tmp_path / "sst2")
    fedgen("init", "public://sst2/*.csv", "--out", "configs/my.yaml")
    assert load_settings("configs/my.yaml").data.train == ["public://sst2/*.csv"]


def test_a_draft_for_a_series_forecasts_once_its_lines_are_uncommented(tmp_path, fedgen):
    times = pd.date_range("2024-01-25", periods=400, freq="h")
    parts = {"a": times.year, "b": times.month, "c": times.day, "d": times.hour}
    write_sites(tmp_path, all=pd.DataFrame(parts | {"kw": times.hour + 0.5}))
    draft = fedgen("init", "all.csv", "--label", "kw")
    (tmp_path / "my.yaml").write_text(re.sub(r"# (time:|window:)", r"\1", draft))
    data = load_settings("my.yaml").data
    assert (data.time, data.window.horizons, data.window.step) == ([*"abcd"], [1, 24], None)
