from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgen_app.common.errors import CellError, describe_error
from fedgen_app.common.normalize import value_key
from fedgen_app.datasets.cells.lists import read_number_lists, read_token_lists
from fedgen_app.datasets.cells.numbers import cast_if_numeric, format_numbers, read_numbers
from tests.tables import column_of

NAN = float("nan")


@pytest.fixture
def column(tmp_path):
    def make(cells, **reading):
        quoted = [f'"{cell}";k' for cell in cells]
        (tmp_path / "f.csv").write_text("\n".join(["x;other", *quoted]))
        return column_of(tmp_path / "f.csv", "x", **reading)

    return make


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1.234", "1.234,5", "-,5"], [1.5, 1234, 1234.5, -0.5]),
        (["1.5", "1,234", "12,34,567.5", "1e3"], [1.5, 1234, 1234567.5, 1000]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1 234,5", "1\u202f000", "2'000.25"], [1234.5, 1000, 2000.25]),
        (["$12", "3 €", "(4)", "5-", "\u22126", "+7", "12%"], [12, 3, -4, -5, -6, 7, 0.12]),
        ([" 1 ", "NA", "?", "n/a", "None", "-", "", "\uff12"], [1, *[NAN] * 6, 2]),
    ],
)
def test_numbers_as_people_write_them(column, cells, values):
    np.testing.assert_array_equal(column(cells).numbers(), values)


@pytest.mark.parametrize(("mark", "value"), [("point", 1.234), ("comma", 1234)])
def test_an_ambiguous_number_needs_a_setting(column, mark, value):
    with pytest.raises(CellError, match=r"f\.csv, column 'x', row 3: '1\.234'.*data\.decimal"):
        column(["7", "1.234"]).numbers()
    assert column(["7", "1.234"], decimal=mark).numbers().tolist() == [7, value]


def test_the_rest_of_the_file_decides_the_decimal_mark(tmp_path):
    (tmp_path / "f.csv").write_text("x;y\n1.234;0,5\n")
    assert column_of(tmp_path / "f.csv").numbers().tolist() == [1234]
    (tmp_path / "f.csv").write_text("x,y\n1.234,5\n")
    assert column_of(tmp_path / "f.csv").numbers().tolist() == [1.234]


@pytest.mark.parametrize("invalid", ["Smith", "inf", "1.2.3", "12 kg"])
def test_an_invalid_number_is_located_but_its_value_stays_at_the_site(column, invalid):
    cells = [*map(str, np.arange(300) / 8), invalid]
    with pytest.raises(CellError, match=r"column 'x', row 302.*data\.missing") as caught:
        column(cells).numbers()
    assert "row 302" in describe_error(caught.value)
    if invalid != "inf":
        assert invalid in str(caught.value)
        assert invalid not in describe_error(caught.value)
        assert np.isnan(column(cells, missing=[invalid]).numbers()[-1])


def test_a_marker_may_be_for_one_column(column):
    assert np.isnan(column(["0", "2"], missing={"X": "0"}).numbers()).tolist() == [True, False]
    assert column(["0", "2"], missing={"other": "0"}).numbers().tolist() == [0, 2]


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.sampled_from([".", ","]), st.integers(0, 5))
def test_the_compact_path_agrees_with_the_plain_one(values, mark, digits):
    texts = pa.array([f"{value:.{digits}f}".replace(".", mark) for value in values])
    compacted, _ = cast_if_numeric(texts)
    plain = read_numbers(texts).with_mark("point" if mark == "." else "comma")
    if compacted.type == pa.float64():
        assert compacted.to_pylist() == plain.tolist()
    reparsed = read_numbers(format_numbers(pa.array(plain)))
    assert not reparsed.is_ambiguous.any()
    assert reparsed.with_mark(None).tolist() == plain.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "2024-12-31 13:05",
        "2024-12-31T13:05:00Z",
        "2024-12-31T14:05:00.000+01:00",
        "2024/12/31 13:05:00",
        "31/12/2024 13:05",
        "12/31/24 1:05 PM",
        "31.12.2024, 13:05",
        "31-Dec-24 13:05",
        "Tuesday, December 31st, 2024 1:05 p.m.",
        "45657.545138889",
        "31DEC2024:13:05:00",
        "20241231T130500Z",
        "2024:12:31 13:05:00",
        "31/Dec/2024:14:05:00 +0100",
        "2024年12月31日 13:05",
        "1735650300000",
    ],
)
def test_dates_as_people_write_them(column, text):
    expected = datetime(2024, 12, 31, 13, 5, tzinfo=UTC)
    assert column([text]).dates().tolist() == [expected.timestamp()]


def test_the_order_of_day_and_month_is_never_guessed(column):
    days = 86_400 * np.array([31, 12])
    with pytest.raises(CellError, match=r"row 3.*data\.date-order"):
        column(["01/01/1970", "01/02/1970"]).dates()
    assert column(["01/02/1970", "13/01/1970"]).dates().tolist() == days.tolist()
    assert column(["01/02/1970"], **{"date-order": "mdy"}).dates().tolist() == [86_400]
    with pytest.raises(CellError, match="not a date like the others"):
        column(["13/01/1970", "14/01/1970", "01/13/1970"]).dates()
    with pytest.raises(CellError, match="two orders"):
        column(["24-01-31"]).dates()
    with pytest.raises(CellError, match="row 2"):
        column(["2023-02-29"]).dates()


def test_lists_in_text(column):
    numbers = read_number_lists(column(["[1, 2.5]", "", "[3 4 nan]", "[None, 5]"]))
    assert read_number_lists(column(["[1,5; 2,5]"])).values.tolist() == [1.5, 2.5]
    assert numbers.lengths.tolist() == [2, 0, 3, 2]
    np.testing.assert_array_equal(numbers.values, [1, 2.5, 3, 4, NAN, NAN, 5])
    tokens = read_token_lists(column(["['A b', 'c, d']"]), str.lower)
    assert tokens.values.tolist() == ["a b", "c, d"]
    problems = {"[1, x]": "not a number", "[[1], [2]]": "flat", "[1 ... 9]": "truncated"}
    for cell, problem in problems.items():
        with pytest.raises(CellError, match=f"row 3.*{problem}"):
            read_number_lists(column(["[1]", cell]))


def test_variants_of_one_value_share_a_key():
    assert {value_key(each) for each in ["1", "1.0", "01", "1,00", "+1"]} == {"1"}
    assert {value_key(each) for each in ["Café  noir", " cafe\u0301\u00a0NOIR"]} == {"café noir"}
    assert len({value_key(each) for each in ["10", "1", "100", "1,000", "0.1"]}) == 5
