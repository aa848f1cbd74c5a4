"""Read columns with a list in each cell, stored as lists or written as `[1, 2, 3]`."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common.arrays import Numbers
from fedgen_app.common.normalize import MISSING
from fedgen_app.datasets.cells.column import MAX_MAGNITUDE, Column
from fedgen_app.datasets.table import Sequences

_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|\'([^\']*)\'|([^,;"\']+)')
_SPACED_NUMBERS = re.compile(r"(\s*[-+.\deE]+|\s*nan)*+\s*")  # as numpy prints an array
_NUMBER = r"[-+]?\d*\.?\d+([eE][-+]?\d+)?"
_NUMBERS = re.compile(
    rf"([5-9]|[12]\d)\d/\d{{2,3}}|[({{]{_NUMBER}(, ?{_NUMBER})+[)}}]"
    rf"|{_NUMBER}(([;|]|,? ){_NUMBER}){{5,}}|-?\d*\.\d+(,{_NUMBER}){{5,}}"
)
FEW_COMBINATIONS = 8  # so few are categories
NOT_FLAT = "is not a flat list. Give each channel a column of its own."


def is_list_type(dtype: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(dtype) for test in tests)


def are_lists(texts: list[str]) -> bool:
    """Tell whether most texts are lists, as [1, 2], (1, 2), 120/80 and a|b are."""
    if 2 * sum(text.startswith("[") and text.endswith("]") for text in texts) > len(texts):
        return True
    if 2 * sum(map(bool, map(_NUMBERS.fullmatch, texts))) > len(texts):
        return True
    lists = [re.split("[;|]", each) for each in texts if ";" in each or "|" in each]
    items = [item.strip() for each in lists for item in each]
    are_short = all(len(each.split()) <= 4 for each in items)
    items_repeat = 2 * len({*items}) < len(items)
    return 2 * len(lists) > len(texts) > FEW_COMBINATIONS and are_short and items_repeat


def split_list(text: str) -> list[str]:
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()", "{}") else text
    if "np." in inner:  # as Python prints a list of numpy's numbers
        inner = re.sub(r"np\.\w+\(([^)]*)\)", r"\1", inner)
    if text[:1] != "[":
        inner = re.sub(r"\||(?<=^\d\d)/|(?<=^\d{3})/", ";", inner)
    if ";" in inner and not {"'", '"'} & set(inner):  # the commas are decimal marks then
        return [item.strip() for item in inner.split(";") if item.strip()]
    if _SPACED_NUMBERS.fullmatch(inner):
        return inner.split()
    items = ("".join(groups).strip() for groups in _ITEM.findall(inner))
    return [item for item in items if item]


def read_number_lists(column: Column) -> Sequences:
    items, lengths = _items_and_lengths(column)
    item_rows = np.repeat(np.arange(len(lengths)), lengths)

    def to_rows(flags: Any) -> Any:
        return np.isin(np.arange(len(lengths)), item_rows[flags])

    try:
        values = items.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        items = items.cast(pa.large_string())
        values = column.parse_numbers(items.fill_null(""), to_rows)
    values = column.without_sentinels(column.without_markers(values))
    if (huge := np.abs(values) > MAX_MAGNITUDE).any():
        column.refuse(to_rows(huge), "holds a number that is too large to compute with. Fix it.")
    return Sequences.packed(values, lengths)


def read_vectors(column: Column) -> Numbers:
    """Read lists of one length as `[rows, length]`, with a row of NaN for an empty cell."""
    lists, length = read_number_lists(column), (column.parsing and column.parsing.length) or 1
    if (wrong_length := (lists.lengths != length) & (lists.lengths > 0)).any():
        column.refuse(
            wrong_length,
            f"does not have {length:,} numbers, as the other vectors do. If they are series, give "
            "the column the type list in data.types.",
        )
    return lists.last(length, np.nan)


def read_token_lists(column: Column, convert: Callable[[str], str]) -> Sequences:
    items, lengths = _items_and_lengths(column)
    encoded = items.cast(pa.large_string()).fill_null("").dictionary_encode()
    tokens = np.array([convert(text) for text in encoded.dictionary.to_pylist()], dtype=object)
    return Sequences.packed(tokens[encoded.indices.to_numpy()], lengths)


def _items_and_lengths(column: Column) -> tuple[pa.Array, Any]:
    if is_list_type(column.cells.type):
        lists = column.cells.combine_chunks()
    else:
        texts = column.texts(str.strip, MISSING)
        lists = pa.array([split_list(text) for text in texts], pa.large_list(pa.large_string()))
        nested = np.array([text.startswith(("[[", "[{")) for text in texts])
        truncated = [text[:1] == "[" and (text[-1] != "]" or " ... " in text) for text in texts]
        if any(truncated):
            column.refuse(np.array(truncated), "is a truncated list. Export it whole, as Parquet.")
        if nested.any():
            column.refuse(nested, NOT_FLAT)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    if pa.types.is_nested(lists.type.value_type):
        column.refuse(lengths >= 0, NOT_FLAT)
    return lists.flatten(), lengths
