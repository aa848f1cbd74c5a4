"""Read a raw column's cells as `SiteFile` does: recoded, parsed, and in the agreed unit."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from fedgen_app.common.normalize import (
    BOOLEANS,
    MISSING,
    MISSING_AMONG_NUMBERS,
    name_key,
    value_key,
)
from fedgen_app.datasets.cells.column import MAX_MAGNITUDE
from fedgen_app.datasets.cells.dates import read_dates
from fedgen_app.datasets.cells.measurements import PERCENT, read_measurements
from fedgen_app.datasets.cells.numbers import read_numbers
from fedgen_app.datasets.features.categorical import UNKNOWN, Category
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.inference.onnx_columns.dates import parse_dates
from fedgen_app.inference.onnx_columns.graph import INT64, Value
from fedgen_app.inference.onnx_columns.inputs import RawColumn, Section
from fedgen_app.inference.onnx_columns.numbers import parse_numbers
from fedgen_app.inference.onnx_columns.patterns import in_any_case, spellings_of
from fedgen_app.inference.onnx_columns.sentinels import are_placeholder_dates, sentinels_of
from fedgen_app.inference.onnx_columns.strings import distinct, look_up, matches


@dataclass(frozen=True)
class Cells:
    """A column gives numbers, with NaN for none, or indices into its vocabulary, or both."""

    numbers: Value | None = None
    codes: Value | None = None
    has_category: Value | None = None  # whether known or not

    def __getitem__(self, rows: Value) -> "Cells":
        return Cells(*(each and each[rows] for each in vars(self).values()))


def log1p(values: Value) -> Value:
    return (values + 1.0).apply("Log")


@dataclass(frozen=True)
class CellReader:
    column: RawColumn
    clients: Value | None  # each row's, if some sections apply by row

    def read(self, given: Value) -> Cells:
        column = self.column
        if column.fills_down:
            given = self._filled_down(given)
        for section in filter(column.recoding, column.sections):
            recode = self._recoded_strings if column.is_string else self._recoded_numbers
            given = self._within(section, recode(given, column.recoding(section)), given)
        if not column.is_string:
            return Cells(self._converted(self._plain_numbers(given)))
        readers = {"category": self._categories, "boolean": self._booleans, "date": self._dates}
        texts, rows = distinct(given)
        cells = readers.get(column.type, self._numbers_and_words)(texts)[rows]
        if column.type in readers:
            return cells
        assert cells.numbers
        return Cells(self._converted(cells.numbers), cells.codes, cells.has_category)

    def _filled_down(self, given: Value) -> Value:
        is_filled = ~(matches(given, [""]) if self.column.is_string else given.is_nan())
        empty = [""] if self.column.is_string else [np.nan]
        filled = given.graph.add("Concat", empty, given.apply("Compress", is_filled), axis=0)
        return filled[is_filled.cast(INT64).apply("CumSum", 0)]

    def _within(self, section: Section, changed: Value, original: Value) -> Value:
        if section.client is None:
            return changed
        assert self.clients
        key = name_key(section.client)
        applies = matches(self.clients, [in_any_case(key) if "." in key else spellings_of(key)])
        is_vector = self.column.type == "vector"
        return (applies.as_column() if is_vector else applies).where(changed, original)

    def _recoded_strings(self, given: Value, replacements: dict[str, str | None]) -> Value:
        texts, rows = distinct(given)
        recoded = texts
        for is_exact in (False, True):  # an exact match wins, and otherwise the first
            by_key = {value_key(old, is_exact): replacements[old] for old in reversed(replacements)}
            found = look_up(texts, [spellings_of(key, is_exact) for key in by_key])
            new = texts.graph.constant([each or "" for each in by_key.values()])
            recoded = (found > UNKNOWN).where(new[found], recoded)
        return recoded[rows]

    def _recoded_numbers(self, given: Value, replacements: dict[str, str | None]) -> Value:
        texts = pa.array([each or "" for each in replacements.values()])
        numbers = read_measurements(texts, "").parsed.with_mark(self.column.reading.decimal)
        recoded = given
        for old, new in reversed([*zip(replacements, numbers, strict=True)]):
            is_old = given.equals(float(old.replace(",", "."))) if old else given.is_nan()
            recoded = is_old.where(new, recoded)
        return recoded

    def _plain_numbers(self, given: Value) -> Value:
        column = self.column
        markers = read_numbers(pa.array(column.markers, pa.string()))
        return _without(given, [*markers.with_mark(column.reading.decimal), *sentinels_of(column)])

    def _converted(self, numbers: Value) -> Value:
        for section in self.column.sections:
            factor, offset = self.column.conversion(section)
            if (factor, offset) != (1, 0):
                numbers = self._within(section, numbers * factor + offset, numbers)
        return numbers.apply("Sign") * log1p(abs(numbers)) if self.column.type == "log" else numbers

    def _categories(self, texts: Value) -> Cells:
        feature = self.column.feature
        assert isinstance(feature, Category)
        is_missing = self._are_missing(texts, MISSING)
        codes = self._codes(is_missing.where("", texts), feature)
        if (others := self.column.others) is not None:
            is_known = matches(
                texts, [spellings_of(e, self.column.match_case) for e in ["", *others]]
            )
            is_new = codes.equals(UNKNOWN) & ~is_missing & ~is_known
            codes += self._stop(is_new, "a value that --rows lacked. Export with it").cast(INT64)
        return Cells(None, codes, ~is_missing)

    def _booleans(self, texts: Value) -> Cells:
        truths = texts.graph.constant([*map(float, BOOLEANS.values()), np.nan])
        found = look_up(texts, [*map(spellings_of, BOOLEANS)])
        is_missing = self._are_missing(texts, MISSING_AMONG_NUMBERS)
        values = is_missing.where(np.nan, truths[found])
        if not self.column.parsing.lenient:
            values += self._stop(values.is_nan() & ~is_missing, "neither yes nor no")
        return Cells(values)

    def _dates(self, texts: Value) -> Cells:
        column, order = self.column, self.column.reading.date_order
        seconds, is_readable = parse_dates(texts, order)
        is_missing = self._are_missing(texts, MISSING_AMONG_NUMBERS)
        # A word may count as missing, but a date in another format must not.
        is_lenient = column.parsing.lenient
        is_wrong = matches(texts, [r".*\d.*"]) & ~is_readable if is_lenient else seconds.is_nan()
        seconds += self._stop(is_wrong & ~is_missing, "no date such as 2024-12-31 23:59")
        markers = read_dates(column.markers).by_order[order or "dmy"]
        if column.has_sentinels:
            is_missing |= are_placeholder_dates(seconds, column)
        return Cells(_without(is_missing.where(np.nan, seconds), [*markers, *sentinels_of(column)]))

    def _numbers_and_words(self, texts: Value) -> Cells:
        column, parsing = self.column, self.column.parsing
        parsed = parse_numbers(texts, parsing.unit, column.reading.decimal)
        is_missing = self._are_missing(texts, MISSING_AMONG_NUMBERS)
        numbers = _without(is_missing.where(np.nan, parsed.values), sentinels_of(column))
        is_wrong = parsed.is_unsupported if parsing.lenient else parsed.values.is_nan()
        codes = has_category = None
        if isinstance(feature := column.feature, Mixed):
            has_category = ~is_missing if parsing.codes else numbers.is_nan() & ~is_missing
            if feature.category:
                codes = has_category.where(self._codes(texts, feature.category), UNKNOWN)
                is_wrong &= codes.equals(UNKNOWN)
        if column.conversion(column.sections[0])[0] == 1:
            # `predict` tells 45 for 45% from 0.45 by the column's other cells.
            lacks_scale = ~parsed.in_percent if parsing.unit == PERCENT else parsed.in_percent
            is_wrong |= lacks_scale & (abs(numbers) > 0.0)
        example = f"1234.5 {parsing.unit}".strip()
        numbers += self._stop(is_wrong & ~is_missing, f"no number such as {example}")
        return Cells(numbers, codes, has_category)

    def _codes(self, texts: Value, category: Category) -> Value:
        column = self.column
        pattern_of = partial(
            spellings_of, match_case=column.match_case, keep_zeros=column.parsing.keep_zeros
        )
        return look_up(texts, [*map(pattern_of, category.values)])

    def _are_missing(self, texts: Value, nulls: frozenset[str]) -> Value:
        markers = map(value_key, self.column.markers)
        return matches(texts, map(spellings_of, sorted({*nulls, *markers})))

    def _stop(self, flags: Value, problem: str) -> Value:
        return flags.stop(f"A cell of '{self.column.name}' is {problem}")


def _without(numbers: Value, codes: Iterable[float]) -> Value:
    """Replace these codes, and the numbers that are too large to compute with, by NaN."""
    is_lost = abs(numbers) > MAX_MAGNITUDE
    if listed := [float(each) for each in codes]:
        are_equal = numbers.apply("Unsqueeze", [-1]).equals(listed)
        is_lost |= are_equal.apply("ReduceMax", [-1], keepdims=0)
    return is_lost.where(np.nan, numbers)
