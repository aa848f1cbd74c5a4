import bz2
import csv
import gzip
import os
import re
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fedgen_app.common import limits
from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import ReadSettings
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.files import delimited, grid, records, sheet_cache
from fedgen_app.datasets.files.locate import find_sources, name_sites
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import ReadRequest
from tests.tables import Read, column_of, patients

FRAME = patients()
CLEAN = FRAME.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()
EUROPEAN = FRAME.assign(seen=pd.to_datetime(FRAME["seen"]).dt.strftime("%d.%m.%Y")).to_csv(
    index=False, sep=";", decimal=",", na_rep="?"
)
VARIANTS = {
    "european.csv": EUROPEAN.encode("cp1252"),
    "bom.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "unicode.txt": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "quoted.csv": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "unpacked.csv.gz": CLEAN,
    "units.csv": "\n".join([HEADER, ",mg,EUR,,,,", *LINES]),
    "dashes.csv": "\n".join([HEADER, ",-,-,,,,", *LINES]),
    "logger.dat": "\n".join(["LOG,7", HEADER, "RN,mg,1,,,TS,", ",Avg,Tot,Smp,Smp,,Smp", *LINES]),
    "total.csv": f"{CLEAN}Total,{FRAME.dose.sum():.2f},{FRAME.cost.sum():.1f},,,,ill",
    "bare-total.csv": f"{CLEAN},{FRAME.dose.sum():.2f},{FRAME.cost.sum():.1f},,,,",
    "subtotals.csv": "\n".join(
        [
            HEADER,
            *LINES[:50],
            f",{FRAME.dose[:50].sum():.2f},,Subtotal,,,well",
            *LINES[50:],
            f",{FRAME.dose[50:].sum():.2f},,Subtotal,,,well",
            f",{FRAME.dose.mean():.2f},,Average,,,well",
        ]
    ),
    "packed.tsv.gz": gzip.compress(FRAME.to_csv(index=False, sep="\t", na_rep="NA").encode()),
    "quick.csv.bz2": bz2.compress(CLEAN.encode(), compresslevel=1),
    "title.csv": f"Outcome,,,,,,\nExported 2024, by ward\n\n{CLEAN}",
    "declared.csv": f"sep=;\n{EUROPEAN}",
    "gaps.csv": "\n,,,,,,\n \n".join([HEADER, *LINES]),
    "joined.csv": "\n".join([HEADER, *LINES[:9], HEADER, "# more", *LINES[9:]]),
    "spaces.csv": CLEAN.replace(",", " , "),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "shuffled.csv": FRAME[FRAME.columns[::-1]].rename(columns=str.upper).to_csv(),
    "american.csv": FRAME.assign(
        seen=pd.to_datetime(FRAME["seen"]).dt.strftime("%m/%d/%Y"),
        cost=FRAME["cost"].map("${:,.2f}".format, na_action="ignore"),
        smoker=FRAME["smoker"] == "yes",
    ).to_csv(index=False),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "array.json": FRAME.to_json(orient="records", indent=1),
}


def write_variant(folder, name):
    content = VARIANTS[name]
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def encoded(source, **data):
    return Read({"train": str(source), "label": "outcome", **data}).encoded()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    file = tmp_path_factory.mktemp("clean") / "clean.csv"
    file.write_text(CLEAN, encoding="utf-8")
    return encoded(file)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, clean, name):
    assert_array_equal(encoded(write_variant(tmp_path, name)), clean)


@pytest.mark.parametrize("name", ["european.csv", "lines.jsonl", "gaps.csv", "quoted.csv"])
def test_reading_in_batches_changes_nothing(tmp_path, clean, name, monkeypatch):
    monkeypatch.setattr(delimited, "BYTES_PER_BATCH", 200)
    monkeypatch.setattr(grid, "CELLS_PER_BATCH", 1)
    monkeypatch.setattr(grid, "MIN_BATCH_ROWS", 1)
    monkeypatch.setattr(records, "RECORDS_PER_BATCH", 1)
    assert_array_equal(encoded(write_variant(tmp_path, name)), clean)


CELLS = ["", " ", "1", "2.5", "007", "1.234", " 3", "NA", "x", "a b", "# c", '"q"', '"a,b"', '5"']
CELLS += ['"two\nlines"', ' "s"', '""', "1e3", "inf", "é", '"1,5"']


@settings(max_examples=300)
@given(
    st.lists(st.sets(st.sampled_from(CELLS), min_size=1, max_size=3), min_size=2, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(0, 99),
)
def test_pyarrow_reads_what_the_csv_module_does(tmp_path_factory, choices, separator, end, seed):
    generator, file = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "either.csv"
    rows = zip(*(generator.choice(sorted(each), 20) for each in choices), strict=True)
    file.write_bytes(end.join(map(separator.join, ["xyz"[: len(choices)], *rows])).encode())

    def outcome():
        try:
            sheet = read_source(str(file), ReadRequest(ReadSettings(), "x"))
        except FedGenError as error:
            return str(error)
        columns = [Column(sheet, name, ReadSettings()) for name in sheet.names]
        return repr(([*map(values_of, columns)], sheet.rows.tolist(), sheet.notices))

    def values_of(column):
        try:
            return column.numbers().tolist()
        except FedGenError:
            return column.cells.to_pylist()

    bulk = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "read_grid", lambda *given: grid.read_grid(*given[:-1]))
        assert outcome() == bulk


def test_a_regular_file_is_not_read_row_by_row(tmp_path, clean, monkeypatch):
    monkeypatch.setattr(grid, "_data_rows", None)
    for name in ("european.csv", "bom.csv", "quoted.csv", "title.csv", "logger.dat"):
        assert_array_equal(encoded(write_variant(tmp_path, name)), clean)


def test_bytes_that_fit_no_encoding_are_refused(tmp_path):
    (tmp_path / "f.csv").write_bytes(
        b"x,y\n" + b"\x8dAA\xe9B\x9d\xe9\xff\x9d\x81\x90\x90\xff\x81\xff,1\n" * 9
    )
    with pytest.raises(FedGenError, match="not utf-8 or cp1252 text"):
        column_of(tmp_path / "f.csv")


@pytest.mark.parametrize("encoding", ["utf-16-be", "shift-jis", "cp1250"])
def test_any_other_encoding_can_be_named(tmp_path, encoding):
    word = "żółw" if encoding == "cp1250" else "東京"
    (tmp_path / "f.csv").write_bytes(f"x,y\n{word},1\n".encode(encoding))
    assert column_of(tmp_path / "f.csv", encoding=encoding).texts(str).tolist() == [word]


@pytest.mark.parametrize("name", ["f.csv", "f.parquet"])
def test_rows_to_skip_are_listed_by_number_or_first_words(tmp_path, name):
    frame = pd.DataFrame({"x": ["a", "test", "b", "Source: us", "Sourced"], "y": [5, 2, 7, 1, 3]})
    getattr(frame, f"to_{name[2:]}")(tmp_path / name, index=False)
    column = column_of(tmp_path / name, **{"skip-rows": [3 if "csv" in name else 2, "source:"]})
    assert column.texts(str).tolist() == ["a", "b", "Sourced"]
    assert column.sheet.notices == ["skipped 2 rows that data.skip-rows lists."]


@pytest.mark.parametrize(
    "rows",
    [
        ["partial,3,4", "partial,5,1", "partial,2,2", "partial,4,4", "total,6,3"],
        ["total,3,4", "partial,5,1", "partial,2,2", "partial,4,4", "partial,6,3"],
        ["a,NA,NA", "b,5,1", "c,2,2", "d,4,4", "e,6,3"],
        ["a,V57,E88", "b,250,401", "c,428,250", "d,401,428", "e,250,401"],
        ["a,1,0", "b,0,1", "c,0,0", "d,0,0", "e,1,1"],
    ],
)
def test_data_that_looks_like_units_or_a_total_is_kept(tmp_path, rows):
    (tmp_path / "f.csv").write_text("\n".join(["x,y,z", *rows]))
    assert len(column_of(tmp_path / "f.csv").sheet) == 5


def test_a_header_that_comes_again_in_another_order_is_refused(tmp_path):
    rows = patients(60)
    text = rows.to_csv(index=False) + rows.iloc[:, ::-1].to_csv(index=False)
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(FedGenError, match="row 62 repeats the header in another order"):
        column_of(tmp_path / "f.csv", "dose")


def test_repeated_names_are_numbered_as_pandas_does(tmp_path):
    (tmp_path / "f.csv").write_text("done?,x,done?,done?\n1,2,3,4\n")
    names = column_of(tmp_path / "f.csv").sheet.table.column_names
    assert names == list(pd.read_csv(tmp_path / "f.csv")) == ["done?", "x", "done?.1", "done?.2"]
    with pytest.raises(FedGenError, match=r"two columns called 'done\?', the label"):
        read_source(str(tmp_path / "f.csv"), ReadRequest(ReadSettings(), "done?"))


def test_typed_formats_read_as_the_clean_file(tmp_path, clean):
    typed = FRAME.assign(seen=pd.to_datetime(FRAME["seen"]), ward=FRAME["ward"].astype("category"))
    typed.to_parquet(tmp_path / "f.parquet")
    assert_array_equal(encoded(tmp_path / "f.parquet"), clean)
    with pd.ExcelWriter(tmp_path / "f.xlsx") as book:
        pd.DataFrame({"About": ["this study"]}).to_excel(book, sheet_name="notes")
        typed.to_excel(book, sheet_name="rows", index=False, startrow=2, startcol=1)
    assert_array_equal(encoded(tmp_path / "f.xlsx"), clean)
    with pytest.raises(FedGenError, match=r"no sheet 'row'\. Did you mean 'rows'"):
        encoded(tmp_path / "f.xlsx", sheet="row")


def test_hugging_face_data_sets_by_address_and_from_disk(tmp_path, clean, monkeypatch):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_pandas(FRAME).class_encode_column("outcome")
    splits = datasets.DatasetDict(train=rows, other=rows.select(range(30)))
    splits.save_to_disk(tmp_path / "saved")
    assert_array_equal(encoded(tmp_path / "saved"), clean)
    with pytest.raises(FedGenError, match=r"no split 'test'.*train, other"):
        encoded(tmp_path / "saved", test=str(tmp_path / "saved"))

    monkeypatch.setattr(datasets, "load_dataset", lambda *args: {("me/ward", "v2"): splits}[args])
    address = "hf://me/ward?config=v2"
    data = {"train": address, "test": f"{address}&split=other", "label": "outcome"}
    read = Read(data | {"split": "random"})  # since the test rows are copies
    assert read.schema.task.classes == ["ill", "well"]
    assert (read.sites.names, len(read.table("ward-test", "test"))) == (["ward", "ward-test"], 30)


def test_a_file_without_a_header(tmp_path, clean):
    (tmp_path / "f.data").write_text("\n".join(LINES), encoding="utf-8")
    assert_array_equal(encoded(tmp_path / "f.data", columns=list(FRAME)), clean)
    assert len(encoded(tmp_path / "f.data", header=False, label="column-7")) == len(clean)
    (tmp_path / "g.csv").write_text("1.5,2,0\n2.5,7,1\n")
    with pytest.raises(FedGenError, match=r"no header.*3 columns.*data\.columns"):
        encoded(tmp_path / "g.csv")


def test_quotes(tmp_path):
    (tmp_path / "f.csv").write_text('x,y\n"a, ""b""\nc",1\n5" nail,2\n"d" ,3\n')
    column = column_of(tmp_path / "f.csv")
    assert column.texts(str).tolist() == ['a, "b"\nc', '5" nail', "d"]
    assert column.sheet.rows.tolist() == [2, 4, 5]
    (tmp_path / "f.tsv").write_text('x\ty\n"Hi" he said\t1\n"open\t2\nlast\t3\n')
    assert column_of(tmp_path / "f.tsv").texts(str).tolist() == ['"Hi" he said', '"open', "last"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.csv", b"", "has no rows"),
        ("f.csv", b"x,y\n", "has no rows"),
        ("f.csv", b"x,y\n1,2\n\n3,4,5\n6,7\n", "row 4 has 3 values for 2 columns"),
        ("f.csv", b"x,y,z\n1,2,3\n4,5", "row 3 has 2 values for 3 columns"),
        ("f.csv", b'x,y\n1,2\n3,"open\n4,5\n', "row 3 opens a quote"),
        ("f.csv", b"x,y,X\n1,2,3\n", "columns 1 and 3 are both called"),
        ("f.csv", "x,y\n1,2\n".encode("utf-16-le"), "data.encoding: utf-16-le"),
        ("f.csv", b"x,y\n1,2\n3,4\nSource: us\n", "data.skip-rows: [4]"),
        ("f.csv", b"x," + b",".join(b"c%d" % n for n in range(limits.COLUMNS)), "limit is 20,000"),
        ("f.csv.gz", gzip.compress(CLEAN.encode())[:-90], "Cannot read"),
        ("f.parquet", b"PAR1 and no more", "Cannot read"),
        ("f.xlsx", b"PK\x03\x04 and no more", "Cannot read"),
        ("f.xls", b"\xd0\xcf\x11\xe0", "Save as CSV"),
        ("f.jsonl", b'{"x": 1}\n{"x": \n', "line 2 is not valid JSON"),
        ("f.jsonl", b'{"x": 1}\n7\n', "row 2 must be an object"),
        ("f.xes", b"<log><trace>", "not valid XES"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FedGenError, match=re.escape(message)) as caught:
        column_of(tmp_path / name)
    assert name in str(caught.value)


def test_json_keys_may_come_late_or_nested(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RECORDS_PER_BATCH", 1)
    (tmp_path / "f.jsonl").write_text('{"y": 1}\n{"a": {"b": 1.234}}\n{"a": {"b": "2,5"}}\n')
    assert_array_equal(column_of(tmp_path / "f.jsonl", "a.b").numbers(), [np.nan, 1.234, 2.5])


def test_sources_are_found_and_named(tmp_path):
    folder = tmp_path / "study [1]"
    for name in ["a/rows.csv", "b/rows.csv", "b/~$rows.csv", "b/.hidden.csv", "b/notes.md"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    found = find_sources([f"{folder}/*/*.csv"], "train")
    assert found == find_sources([f"{folder}/*"], "train")
    assert name_sites(found) == ["a", "b"]
    assert name_sites(["x/v1.2.csv.gz", "x/north.xes"]) == ["v1.2", "north"]
    with pytest.raises(FedGenError, match=r"Did you mean 'rows\.csv'"):
        find_sources([f"{folder}/a/row.csv"], "train")


def test_processes_share_one_parse_until_the_file_changes(tmp_path, monkeypatch):
    file = write_variant(tmp_path, "title.csv")
    monkeypatch.setenv("FEDGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sheet_cache, "read_source", spy := Mock(wraps=read_source))
    request = ReadRequest(ReadSettings(), "outcome")
    reader, other = sheet_cache.SheetCache(), sheet_cache.SheetCache()
    direct = read_source(str(file), request)
    for sheet in (reader.read(str(file), request), other.read(str(file), request)):
        assert sheet.table.to_pandas().equals(direct.table.to_pandas())
        assert (sheet.rows.tolist(), sheet.notices) == (direct.rows.tolist(), direct.notices)
    assert spy.call_count == 1

    folder = tmp_path / "cache" / "parsed"
    assert folder.stat().st_mode & 0o077 == 0
    (folder / "stale").touch()
    os.utime(folder / "stale", (0, 0))
    file.write_text("outcome\nill\n")
    assert len(reader.read(str(file), request)) == 1
    reader.clear()
    assert {each.suffix for each in folder.iterdir()} <= {".lock"}


def test_a_row_that_holds_the_labels_name_is_not_a_header(tmp_path):
    pd.DataFrame({"y": ["a", "b", "c"], "x": ["ham", "x", "ham"]}).to_csv(tmp_path / "f.csv")
    assert column_of(tmp_path / "f.csv").texts(str).tolist() == ["ham", "x", "ham"]


def test_two_stray_quotes_swallow_no_rows_between_tabs(tmp_path):
    (tmp_path / "f.tsv").write_text('y\tx\n1\t"a\n2\tb\n3\tc"\n4\t"two\nlines"\n')
    assert column_of(tmp_path / "f.tsv").texts(str).tolist() == ['"a', "b", 'c"', "two\nlines"]


def test_sparse_rows_are_kept_and_empty_ones_counted(tmp_path):
    (tmp_path / "f.csv").write_text("1,,\n,,\n# by, Ann, 2024\n2,3,4\n5,6,7\n8,9,1\n,,\n")
    column = column_of(tmp_path / "f.csv", columns=["x", "y", "z"])
    assert column.numbers().tolist() == [1, 2, 5, 8]
    assert sorted(column.sheet.notices) == ["skipped 1 comment line.", "skipped 1 empty row."]


def test_given_names_do_not_overrule_a_header_that_has_them(tmp_path):
    (tmp_path / "f.csv").write_text("y,x\n1,2\n")
    assert column_of(tmp_path / "f.csv", header=True, columns=["x", "y"]).numbers().tolist() == [2]


def test_typed_columns_match_markers_as_text_does(tmp_path):
    days = pd.to_datetime(["1900-03-01", "1970-01-02"])
    frame = pd.DataFrame({"x": np.float32([-999.9, 0.1]), "day": days, "span": days.to_period("D")})
    frame.to_parquet(file := tmp_path / "f.parquet")
    missing = [-999.9, "1900-03-01"]
    assert_array_equal(column_of(file, missing=missing).numbers(), [np.nan, 0.1])
    for name in ("day", "span"):
        assert_array_equal(column_of(file, name, missing=missing).dates(), [np.nan, 86_400])


def test_a_decimal_comma_setting_leaves_a_plain_file_alone(tmp_path):
    (tmp_path / "f.csv").write_text("x,y\n1.391,0.5\n")
    assert column_of(tmp_path / "f.csv", decimal="comma").numbers().tolist() == [1.391]
