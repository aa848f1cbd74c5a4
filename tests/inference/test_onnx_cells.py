"""A graph reads a string as Python does, whatever its spelling."""

import unicodedata
from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from fedgen_app.common.normalize import value_key
from fedgen_app.datasets.cells.dates import read_dates
from fedgen_app.datasets.cells.measurements import read_measurements
from fedgen_app.inference.onnx_columns.dates import parse_dates
from fedgen_app.inference.onnx_columns.graph import DOUBLE, STRING, Graph
from fedgen_app.inference.onnx_columns.numbers import parse_numbers
from fedgen_app.inference.onnx_columns.patterns import spellings_of
from fedgen_app.inference.onnx_columns.strings import look_up
from fedgen_app.inference.onnx_network import open_session

WORDS = ["Straße", "STRASSE", "Việt", "İzmir", "izmir", "ΟΔΟΣ", "οδος", "한국", "ﬁn", "fin", "😀"]
WORDS += ["a.c", "abc", "a|b", "a", "(", r"\d", "[a-c]+", "x*", "", "new york", "newyork", "1e3"]
NUMBERS = [
    "".join(parts)
    for parts in product(
        ["", "+", "-"],
        ["0", "1", "01", "10", "100", "1000"],
        [
            "",
            *map(
                "".join, product(".,", ["0", "00", "000", "0000", "5", "50", "500", "5000", "123"])
            ),
        ],
    )
]


def computed(build, texts):
    graph = Graph(["texts"])
    values = build(graph.input("texts", STRING))
    outputs = [graph.output(v.cast(DOUBLE), f"out{at}", DOUBLE) for at, v in enumerate(values)]
    return open_session(graph.to_model(outputs)).run(None, {"texts": np.array(texts, object)})


@pytest.mark.parametrize("rules", [(False, False), (True, False), (False, True)])
def test_two_spellings_are_one_category_exactly_if_their_keys_are_equal(rules):
    keys = sorted({value_key(each, *rules) for each in WORDS + NUMBERS[::2]})
    texts = [*NUMBERS, "Viê\u0323t", "Viet", "ab", "xx", "7"]
    for word in WORDS:
        texts += [word, word.upper(), unicodedata.normalize("NFD", word)]
        texts += [f"\ufeff\t{word}\xa0\n".replace(" ", " \u2003")]
    [found] = computed(lambda t: [look_up(t, [spellings_of(k, *rules) for k in keys])], texts)
    indices = {key: at for at, key in enumerate(keys)}
    expected = {text: indices.get(value_key(text, *rules), -1) for text in texts}
    assert dict(zip(texts, found, strict=True)) == expected


def test_a_vocabulary_may_be_longer_than_one_pattern():
    keys = [f"a rather long name of place {number}" for number in range(300)]
    [found] = computed(lambda texts: [look_up(texts, [*map(spellings_of, keys)])], [*keys, "a"])
    assert found.tolist() == [*range(300), -1]


@pytest.mark.parametrize("decimal", [None, "point", "comma"])
def test_a_number_is_read_as_in_a_file_or_else_flagged(decimal):
    read = ["12", " -1.5 ", "+.5", "5.", "1,5", "1.234", "1e-3", "2E+05", "1e-200", "007", "45%"]
    read += ["1,234.5", "1.234.567,25", "<0.4", "≤ 3", ">=10", "<-2", "< 5 %", "-$ 5", "1,50 €"]
    read += ["12 kg", "1,5KG", "<2kg", *(["1,234"] if decimal else [])]
    flagged = ["(12)", "12-", "1 234,5", "1'234", "¥5", "\u22123", "\uff11", "3 lb", "EUR 5", "\t5"]
    flagged += ["1,23,456", "5 (H)", "1:30", *([] if decimal else ["1,234"])]
    words = ["high", "10-20", "1/2", "3+", "V45", "1.2.3", "#", "kg", ""]

    def parse(texts):
        parsed = parse_numbers(texts, "kg", decimal)
        return parsed.values, parsed.is_unsupported

    values, flags = computed(parse, texts := read + flagged + words)
    expected = read_measurements(pa.array(read), "kg").parsed.with_mark(decimal)
    assert values[: len(read)].tolist() == expected.tolist()
    assert np.isnan(values[len(read) :]).all()
    assert np.compress(flags, texts).tolist() == flagged


@pytest.mark.parametrize("order", [None, "dmy", "mdy"])
def test_a_date_is_read_as_in_a_file_or_else_flagged(order):
    days = np.arange("1899-12-25", "2101-03-05", 97, "datetime64[D]").astype(str).tolist()
    read = [*days, "2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2024-04-31"]
    read += ["0000-00-00", "2024-13-01", "0001-01-01", "2024/3/7", " 7.3.2024 ", "2024-03-07 9:05"]
    read += [f"2024-03-07T{time}" for time in ("23:59:58.25", "10:00Z", "01:00+05:30", "25:00")]
    read += ["2024-03-07 20:15:00-08:00", "20240307", "20241301", "2024-03", "10:30"]
    ordered, others = ["07/03/2024", "7-13-2024 10:30"], ["7 March 2024", "07/03/24", "soon", ""]
    seconds, flags = computed(lambda t: parse_dates(t, order), texts := read + ordered + others)
    read += ordered if order else []
    assert np.compress(flags, texts).tolist() == read
    np.testing.assert_array_equal(seconds[: len(read)], read_dates(read).by_order[order or "dmy"])
    assert np.isnan(seconds[len(read) :]).all()
