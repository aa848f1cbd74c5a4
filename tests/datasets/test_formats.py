"""Test XES, Parquet, Hugging Face features and workbooks against their specifications."""

import io
import json
import subprocess
import sys
from datetime import UTC, datetime
from uuid import UUID

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import ReadSettings
from fedgen_app.datasets.cells.lists import read_number_lists, read_token_lists
from fedgen_app.datasets.files import merged_cells
from fedgen_app.datasets.files.locate import find_sources, name_sites
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import ReadRequest
from tests.tables import Read, column_of, patients

CASE = "case:concept:name"
NOON = '<date key="time:timestamp" value="2024-01-01T12:00:00Z"/>'


def sheet_of(source, label="", **reading):
    return read_source(str(source), ReadRequest(ReadSettings.model_validate(reading), label))


def columns_of(source, label="", **reading):
    return sheet_of(source, label, **reading).table.to_pydict()


def attribute(key, value, inner="", tag="string"):
    return f'<{tag} key="{key}" value="{value}">{inner}</{tag}>'


def trace(name, *events, own=""):
    named = "" if name is None else attribute("concept:name", name)
    return f"<trace>{named}{own}{''.join(f'<event>{each}</event>' for each in events)}</trace>"


def write_log(folder, *elements):
    (folder / "log.xes").write_text(f"<log>{''.join(elements)}</log>", encoding="utf-8")
    return folder / "log.xes"


def test_traces_that_share_a_name_stay_separate_cases(tmp_path):
    names = ["a", "a", "A", "a (2)", "07", "7", None, "trace-7", " ", "b"]
    step = NOON + attribute("concept:name", "pay") + attribute(CASE, "")
    traces = [trace(name, step, step, own=attribute("late", i % 2)) for i, name in enumerate(names)]
    file = write_log(tmp_path, *traces)
    assert columns_of(file)[CASE][::2] == [
        *("a", "a (2)", "A (3)", "a (2) (2)", "07", "7 (2)"),
        *("trace-7", "trace-7 (2)", "trace-9", "b"),
    ]
    read = Read({"train": str(file), "label": "case:late", "min-count": 1})
    assert sum(len(read.table(split=each)) for each in ("train", "validation", "test")) == 10
    assert "5 traces with the name of an earlier one" in read.notices


def test_global_attributes_are_defaults_within_their_scope(tmp_path):
    file = write_log(
        tmp_path,
        f'<global scope="trace">{attribute("channel", "web")}</global>',
        f"<global>{attribute('cost', 0, tag='int')}</global>",
        trace("a", attribute("cost", 5), "", own=attribute("channel", "post")),
        trace("b", ""),
        f"<event>{NOON}</event>",
    )
    expected = {CASE: ["a", "a", "b"], "case:channel": ["post", "post", "web"], "cost": [5, 0, 0]}
    assert columns_of(file) == expected
    assert sheet_of(file).notices == [
        "skipped 1 event outside any trace.",
        "took the log's global default for missing values of 'cost' (2), 'case:channel' (1).",
    ]


@pytest.mark.parametrize(
    "default",
    [
        "__INVALID__",
        "UNKNOWN",
        "resource",
        "1970-01-01T00:00:00+01:00",
        "1969-12-31T19:00:00-05:00",
    ],
)
def test_a_placeholder_default_leaves_the_value_missing(tmp_path, default):
    declared = f'<global scope="event">{attribute("org:resource", default)}</global>'
    file = write_log(tmp_path, declared, trace("a", attribute("org:resource", "Ann"), ""))
    assert columns_of(file)["org:resource"] == ["Ann", None]


def test_no_default_names_a_case_or_times_an_event(tmp_path):
    file = write_log(
        tmp_path,
        f'<global scope="trace">{attribute("concept:name", "order")}</global>',
        f'<global scope="event">{NOON}</global>',
        trace(None, NOON, own=attribute("late", 0)),
        trace(None, "", own=attribute("late", 1)),
    )
    assert columns_of(file)[CASE] == ["trace-1", "trace-2"]
    with pytest.raises(FedGenError, match=r"'time:timestamp', row 2.*is no time"):
        Read({"train": str(file), "label": "case:late"})


def test_nested_attributes_containers_and_lists_become_columns(tmp_path):
    items = attribute("item", "thé", attribute("price", 1.125))
    items += attribute("item", "a, b", attribute("price", 3))
    event = (
        attribute("concept:name", "pay", attribute("concept:name", "inner"))
        + f'<list key="new">{attribute("unit", "kg")}<values>{items}</values></list>'
        + f'<list key="old">{items}</list>'
    )
    address = f'<container key="to"><container key="town">{attribute("name", "Ulm")}'
    file = write_log(tmp_path, trace("a", event, own=f"{address}</container></container>"))
    columns = columns_of(file)
    assert (columns["concept:name"], columns["concept:name.concept:name"]) == (["pay"], ["inner"])
    assert (columns["case:to.town.name"], columns["new.unit"]) == (["Ulm"], ["kg"])
    for name in ("new", "old"):
        assert read_token_lists(column_of(file, name), str).values.tolist() == ["thé", "a, b"]
        assert read_number_lists(column_of(file, f"{name}.price")).values.tolist() == [1.125, 3]


def write_parquet(file, options=None, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file, **options or {})
    return file


WITHOUT_PANDAS = """
import json, sys

class Absent:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
from fedgen_app.config.data import ReadSettings
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.files.read import read_source
from fedgen_app.datasets.files.sheet import ReadRequest

sheet = read_source(sys.argv[1], ReadRequest(ReadSettings()))
names = [name for name in sheet.names.values() if name != "site"]
print(json.dumps({name: Column(sheet, name, ReadSettings()).dates().tolist() for name in names}))
"""


@pytest.mark.filterwarnings("ignore::FutureWarning")  # pandas is retiring business days
@pytest.mark.parametrize("name", ["f.parquet", "site=a/part-0.parquet"])
def test_periods_read_as_their_start_with_and_without_pandas(tmp_path, name):
    units = ["Y", "Y-JUN", "Q", "Q-NOV", "M", "2M", "W", "W-WED", "B", "D", "h", "15min", "s", "ms"]
    times = ["2024-05-15 10:11:12", "1960-02-03", None]
    periods = {f"by {unit}": pd.PeriodIndex(times, freq=unit) for unit in units}
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    pd.DataFrame(periods).to_parquet(file)
    expected = {
        name: (each.to_timestamp() - pd.Timestamp(0)).total_seconds().tolist()
        for name, each in periods.items()
    }
    actual = {name: column_of(file, name).dates().tolist() for name in periods}
    np.testing.assert_equal(actual, expected)
    run = subprocess.run([sys.executable, "-c", WITHOUT_PANDAS, file], capture_output=True)
    assert not run.returncode, run.stderr.decode()
    np.testing.assert_equal(json.loads(run.stdout), expected)


def test_int96_times_reach_beyond_the_nanosecond_range(tmp_path):
    times = [datetime(year, 12, 31, tzinfo=UTC) for year in (9999, 1500, 2024)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    file = write_parquet(tmp_path / "f.parquet", options, x=times)
    assert column_of(file).dates().tolist() == [each.timestamp() for each in times]


ID = UUID("12345678-9abc-4ef0-8234-56789abcde00")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array(["Köln".encode(), b"a\x07", b"b", None]), ["Köln", "a\x07", "b", None]),
        (pa.array([b"1.5", b"2"], pa.large_binary()), [1.5, 2]),
        (pa.array([b"a", b"b"]).dictionary_encode(), ["a", "b"]),
        (pa.array([b"ab\0\0", b"c   "], pa.binary(4)), ["ab", "c"]),
        (pa.array([b"sixteen letters.", None], pa.binary(16)), ["sixteen letters.", None]),
        (pa.array([ID.bytes, None], pa.binary(16)), [str(ID), None]),
        (pa.array([b"a" * 16, None], pa.uuid()), ["61616161-6161-6161-6161-616161616161", None]),
        (pa.array([b"\xff\x01", b"ab"], pa.binary(2)), ["ff01", "6162"]),
        (pa.array([[b"a", b"b"], None, []]), [["a", "b"], None, []]),
    ],
    ids=["text", "numbers", "coded", "padded", "no-uuid", "bare-uuid", "uuid", "digest", "lists"],
)
def test_binary_columns_read_as_what_they_hold(tmp_path, cells, expected):
    file = write_parquet(tmp_path / "f.parquet", {"row_group_size": 1}, x=cells)
    assert columns_of(file) == {"x": expected}


def test_binary_text_that_is_not_utf8_needs_its_encoding(tmp_path):
    file = write_parquet(tmp_path / "f.parquet", x=[b"Ulm", "Köln".encode("cp1252")])
    with pytest.raises(FedGenError, match=r"'x' holds text that is not UTF-8\. Set data\.encoding"):
        columns_of(file)
    assert columns_of(file, encoding="cp1252") == {"x": ["Ulm", "Köln"]}


@pytest.mark.parametrize("kind", ["png", "bmp", "ppm"])
def test_encoded_images_stay_bytes(tmp_path, kind):
    stream = io.BytesIO()
    Image.new("L", (8, 8), ord("a")).save(stream, kind)
    image = stream.getvalue()
    fixed_size = pa.array([image], pa.binary(len(image)))
    file = write_parquet(tmp_path / "f.parquet", x=[image], y=fixed_size)
    assert columns_of(file) == {"x": [image], "y": [image]}
    assert column_of(file, "y").cells.type == pa.large_binary()


def test_partition_keys_become_columns_verbatim(tmp_path):
    root = tmp_path / "root"
    write_parquet(root / "site=007/my%20ward=a%2Fb+%C3%A9/part-0.parquet", x=[1, 2])
    write_parquet(root / "site=007/my%20ward=__HIVE_DEFAULT_PARTITION__/000000_0", x=[3])
    write_parquet(root / "site=010/my%20ward=c/part-0.parquet", x=[4.5], added=["new"])
    write_parquet(root / "_temporary/0/part-0.parquet", x=[99])
    for name in ("_SUCCESS", "site=007/.part-0.parquet.crc"):
        (root / name).touch()
    assert find_sources([str(root)], "train") == [str(root)]
    assert columns_of(root) == {
        "x": [3, 1, 2, 4.5],
        "site": ["007", "007", "007", "010"],
        "my ward": [None, "a/b+é", "a/b+é", "c"],
        "added": [None, None, None, "new"],
    }
    for part in ("site=010", "site=010/my%20ward=c/part-0.parquet"):
        assert columns_of(root / part)["site"] == ["010"]


def test_a_key_that_the_file_also_stores_is_one_column(tmp_path):
    write_parquet(tmp_path / "site=a/data_0.parquet", x=[1], Site=["a"])
    assert columns_of(tmp_path) == {"x": [1], "Site": ["a"]}


@pytest.mark.parametrize("pattern", ["", "*", "**", "*/*/*.parquet", "**/*.parquet"])
def test_the_client_and_the_label_may_be_partition_keys(tmp_path, pattern):
    frame = patients().assign(site=["01", "02"] * 60)
    frame.to_parquet(tmp_path, partition_cols=["site", "outcome"])
    (tmp_path / "_SUCCESS").touch()
    read = Read({"train": str(tmp_path / pattern), "label": "outcome", "client": "site"})
    assert (read.sites.names, read.schema.task.classes) == (["01", "02"], ["ill", "well"])
    assert sum(len(read.table("01", each)) for each in ("train", "validation", "test")) == 60


@pytest.mark.parametrize(
    ("pattern", "sites"),
    [
        ("root/*/*.parquet", ["site=a", "site=b"]),
        ("root/*", ["site=a", "site=b"]),
        ("root/site=a/part-1.parquet", ["part-1"]),
        ("*.parquet", ["x", "y"]),
        ("x.parquet/part-*.parquet", ["x"]),
        ("job", ["job"]),
        ("plain", ["part-0", "part-1"]),
        ("version=2", ["north", "south"]),
        ("version=2/*.parquet", ["north", "south"]),
    ],
)
def test_the_parts_of_a_table_are_not_sites(tmp_path, pattern, sites):
    for folder in ("root/site=a", "root/site=b", "x.parquet", "y.parquet", "job", "plain"):
        for part in (0, 1):
            write_parquet(tmp_path / folder / f"part-{part}.parquet", x=[part])
    for site in ("north", "south"):
        write_parquet(tmp_path / "version=2" / f"{site}.parquet", x=[1])
    for folder in ("root", "job"):
        (tmp_path / folder / "_SUCCESS").touch()
    assert name_sites(find_sources([str(tmp_path / pattern)], "train")) == sites


def test_a_partition_cannot_both_train_and_test(tmp_path):
    patients().assign(site=["a", "b"] * 60).to_parquet(tmp_path, partition_cols=["site"])
    with pytest.raises(FedGenError, match=r"site=b.*is part of.*ROOT/\*"):
        Read({"train": str(tmp_path), "test": str(tmp_path / "site=b"), "label": "outcome"})


def test_parts_that_make_no_table_are_refused(tmp_path):
    write_parquet(tmp_path / "k=a/part-0.parquet", x=[1])
    second = write_parquet(tmp_path / "k=b/part-0.parquet", x=["one"])
    with pytest.raises(FedGenError, match=r"disagree on a column's type.*Field x"):
        columns_of(tmp_path)
    second.write_bytes(b"PAR1 and no more")
    with pytest.raises(FedGenError, match=r"Cannot read .*k=b.part-0\.parquet"):
        columns_of(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(FedGenError, match="Delta Lake"):
        columns_of(tmp_path / "k=a")


def test_nested_class_labels_get_their_names(tmp_path):
    datasets = pytest.importorskip("datasets")
    label = datasets.ClassLabel(names=["cat", "dog"])
    features = {
        "about": {"kind": label, "names": datasets.Value("int64")},
        "tags": datasets.Sequence(label),
        "pair": datasets.Sequence(label, length=2),
        "boxes": [{"kind": label}],
    }
    values = {
        "about": [{"kind": 1, "names": 1}, {"kind": -1, "names": 0}],
        "tags": [None, [1, -1, 0]],
        "pair": [[0, 1], [1, 1]],
        "boxes": [[{"kind": 1}, {"kind": 0}], []],
    }
    rows = datasets.Dataset.from_dict(values, datasets.Features(features))
    rows.save_to_disk(tmp_path / "saved")
    rows.to_parquet(tmp_path / "f.parquet", batch_size=1)
    for source in ("saved", "f.parquet"):
        assert columns_of(tmp_path / source) == {
            "about.kind": ["dog", None],
            "about.names": [1, 0],
            "tags": [None, ["dog", None, "cat"]],
            "pair": [["cat", "dog"], ["dog", "dog"]],
            "boxes.kind": [["dog", "cat"], []],
        }


def test_class_labels_as_datasets_3_describes_them(tmp_path):
    label = {"names": ["cat", "dog"], "_type": "ClassLabel"}
    features = {"boxes": {"feature": {"kind": label}, "_type": "Sequence"}, "tags": [label]}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"boxes": [{"kind": [1, 0]}], "tags": [[1]]}, metadata=about)
    pq.write_table(table, tmp_path / "f.parquet")
    assert columns_of(tmp_path / "f.parquet") == {"boxes.kind": [["dog", "cat"]], "tags": [["dog"]]}


def write_workbook(folder, rows, merges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for each in merges:
        book.active.merge_cells(each)
    book.save(folder / "f.xlsx")
    return folder / "f.xlsx"


@pytest.mark.parametrize("block", [7, 2**20])
def test_cells_merged_downwards_fill_their_rows_and_a_title_stays_one(tmp_path, monkeypatch, block):
    monkeypatch.setattr(merged_cells, "BLOCK_BYTES", block)
    rows = [
        ["Deliveries in May"],
        [],
        ["supplier", "kg", "late"],
        ["acme", 1, "yes"],
        [None, 2],
        [None, 3, "no"],
        [None, 4, "no"],
        ["zenith", 5, "yes"],
        [None, None, "no"],
    ]
    file = write_workbook(tmp_path, rows, ["A1:C2", "A4:A6", "C4:C5", "A8:A9", "B8:B9"])
    sheet = sheet_of(file, "late")
    assert sheet.table.to_pydict() == {
        "supplier": ["acme", "acme", "acme", None, "zenith", "zenith"],
        "kg": [1, 2, 3, 4, 5, 5],
        "late": ["yes", "yes", "no", "no", "yes", "no"],
    }
    assert sheet.rows.tolist() == [4, 5, 6, 7, 8, 9]
    assert sheet.notices == sheet_of(write_workbook(tmp_path, rows, []), "late").notices


def test_a_merged_header_does_not_become_a_value(tmp_path):
    rows = [["kind", "late"], ["(of goods)"], ["tea", "yes"], ["rice"]]
    file = write_workbook(tmp_path, rows, ["B1:B2", "B3:B4"])
    assert list(filter(None, columns_of(file, "late")["late"])) == ["yes", "yes"]
