"""What a column seems to hold."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from fedgen_app.datasets.cells.column import Column, Numbers
from fedgen_app.datasets.cells.dates import read_dates
from fedgen_app.datasets.cells.lists import is_list_type, looks_like_list, split_list
from fedgen_app.datasets.cells.numbers import read_numbers
from fedgen_app.datasets.files.locate import IMAGES
from fedgen_app.datasets.files.sheet import UNNAMED
from fedgen_app.datasets.plan import Guess
from fedgen_app.datasets.table import Indices
from fedgen_app.spelling import (
    MISSING_AMONG_NUMBERS,
    TRUTHS,
    column_key,
    is_boolean_pair,
    value_key,
)

ROWS_SAMPLED = 5_000
FEW = 20  # distinct values, which could as well be codes
FEWEST_FOR_A_COUNTER = 10
_NAMED_AS_ID = re.compile(
    r"(^|[ .:])(id|idx|index|uuid|guid|key|mrn|no|nr|serial|rowid|identifier)\.?$"
    r"|^(id |row$|#$|unnamed|index level)"
)
_CAMEL_ID = re.compile(r"[a-z](Id|ID|No)$")
_UNSPACED_SCRIPT = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")


def guess_type(column: Column, rows: Indices) -> Guess:
    """From those `rows` alone."""
    kind = column.cells.type
    sample = rows[:: max(1, len(rows) // ROWS_SAMPLED)]
    if column.is_numeric:
        return _guess_numeric(column.name, column.without_markers(column.cells.to_numpy()[rows]))
    if column.cells.take(rows).null_count == len(rows):
        return "empty"
    if column.is_stamped:
        return "date"
    if is_list_type(kind):
        wordy = pa.types.is_string(kind.value_type) or pa.types.is_large_string(kind.value_type)
        return "tokens" if wordy else "list"
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return "image"
    if not pa.types.is_string(kind):
        return "unreadable"
    for looked_at in (sample, rows):  # a sparse column may have nothing in the sample
        texts = column.cells.take(looked_at).combine_chunks().drop_null()
        if present := texts.filter(~column.are_missing(texts, MISSING_AMONG_NUMBERS)).to_pylist():
            return _guess_spelt(column.name, Counter(present))
    return "empty"


def _guess_numeric(name: str, values: Numbers) -> Guess:
    values = values[~np.isnan(values)]
    if not len(values):
        return "empty"
    if (values != np.floor(values)).any():
        return "number"
    distinct = len(np.unique(values))
    all_differ = distinct == len(values)
    counts_up = all_differ and np.ptp(values) < 1.05 * distinct >= FEWEST_FOR_A_COUNTER
    if counts_up or (
        _is_named_as_id(name) and (all_differ or distinct > max(FEW, len(values) / 10))
    ):
        return "identifier"
    if values.min() >= 0 and values.max() <= 1:
        return "bits"
    return "codes" if distinct <= FEW else "number"


def _guess_spelt(name: str, counts: Counter[str]) -> Guess:
    texts, times = list(counts), np.array(list(counts.values()))
    if all(text.lower().endswith(IMAGES) for text in texts):
        return "image"
    if 2 * sum(map(looks_like_list, texts)) > len(texts):
        items = [item for text in texts[:20] for item in split_list(text)]
        numeric = read_numbers(pa.array(items, pa.string())).is_number
        return "list" if 2 * numeric.sum() >= len(items) else "tokens"

    readings = read_numbers(pa.array(texts, pa.string()))
    if readings.is_number.all():
        values = np.repeat(readings.under(None), times)
        return "identifier" if _are_long_codes(values, times) else _guess_numeric(name, values)
    # F and N both say no, so together they are letters and not answers.
    keys = set(map(value_key, texts))
    if is_boolean_pair(keys) or (len(keys) == 1 and keys <= TRUTHS.keys()):
        return "boolean"
    if _mostly(readings.is_number, times):
        return "identifier" if _is_named_as_id(name) and times.max() == 1 else "number"
    if _mostly(read_dates(texts).is_date, times):
        return "date"
    return _guess_words(name, texts, int(times.sum()))


def _guess_words(name: str, texts: list[str], rows: int) -> Guess:
    words = np.mean([len(text.split()) + len(_UNSPACED_SCRIPT.findall(text)) / 2 for text in texts])
    repeats = rows / len(texts)
    if (words >= 3 and repeats < 3) or (words >= 6 and len(texts) > 5 * FEW and repeats < 10):
        return "text"
    if (len(texts) >= FEWEST_FOR_A_COUNTER and repeats < 1.1) or (
        _is_named_as_id(name) and len(texts) > FEW and repeats < 10
    ):
        return "identifier"
    return "category"


def _mostly(fits: np.ndarray, times: np.ndarray) -> bool:
    """Whether the texts that do not fit are strays, to be refused, and not part of a vocabulary.

    So `0, 1, 2, 3+` is a category, and so are codes of which many have a letter.
    """
    misfits, rows = times[~fits], times.sum()
    if 2 * misfits.sum() > rows or (len(misfits) > FEW and len(misfits) > len(times) / 10):
        return False
    return bool(fits.sum() > FEW or misfits.sum() <= max(1, rows / 100))


def _are_long_codes(values: Numbers, times: np.ndarray) -> bool:
    """Too many digits for any measurement."""
    return bool(times.max() == 1 and np.abs(values).min() >= 1e15)


def _is_named_as_id(name: str) -> bool:
    return name.startswith(UNNAMED) or bool(
        _NAMED_AS_ID.search(column_key(name)) or _CAMEL_ID.search(name)
    )
