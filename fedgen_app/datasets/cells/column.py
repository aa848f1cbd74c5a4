"""Read one column of one file as a requested type."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common import normalize
from fedgen_app.common.arrays import Flags, Indices, Numbers
from fedgen_app.common.errors import CellError, Choices, FedGenError
from fedgen_app.common.normalize import MISSING, MISSING_AMONG_NUMBERS, column_key, value_key
from fedgen_app.config.data import EVERY_COLUMN, ReadSettings
from fedgen_app.datasets.cells import numbers, sentinels
from fedgen_app.datasets.cells.dates import from_epoch, has_offset, read_date_column, read_dates
from fedgen_app.datasets.cells.measurements import (
    PERCENT,
    read_each_measurement,
    read_measurements,
    to_agreed_scale,
)
from fedgen_app.datasets.cells.numbers import DecimalMark
from fedgen_app.datasets.cells.zones import to_utc
from fedgen_app.datasets.columns.parsing import Parsing
from fedgen_app.datasets.files.sheet import Sheet
from fedgen_app.datasets.overlap import Hashes, mix_bits

IF_MISSING = "If it means 'missing', add it to data.missing"
MAX_MAGNITUDE = 1e150  # its square must be finite
DECIMAL_MARKS: Choices = {
    "If 1.234 is a little over 1": ("decimal", "point"),
    "If 1,234 is a little over 1": ("decimal", "comma"),
}
FEW_TEXTS = 20  # for which Python is quicker than a call to pyarrow
AMBIGUOUS_DATE = "may be read in two orders. Set data.date-order, for all sites or for one."
FIRST_PARTS = {"dmy": "day", "mdy": "month", "ymd": "year"}
DATE_ORDERS = {order: f"If the {part} is first" for order, part in FIRST_PARTS.items()}


ANSWERS = {"true": 1, "yes": 1, "false": 0, "no": 0}


class Column:
    """A column parses its cells on request. One that the file lacks is missing throughout."""

    def __init__(
        self, sheet: Sheet, name: str, reading: ReadSettings, parsing: Parsing | None = None
    ) -> None:
        key = column_key(name)
        self.sheet, self.reading, self.parsing = sheet, reading, parsing
        self.name = sheet.names.get(key, name)
        self.is_absent = key not in sheet.names
        listed = [reading.missing[each] for each in reading.missing if column_key(each) == key]
        self._markers = [*reading.missing.get(EVERY_COLUMN, []), *chain(*listed)]
        self.has_sentinels = [] not in listed  # an empty list says that every value is real
        # Parsing records these as it goes.
        self.unreadable: CellError | None = None
        self.unreadable_rows: Flags | None = None
        self.sentinels: list[float] = []
        self.sentinel_rows: Flags | None = None
        self.unit = ""
        self.is_censored = False

    @property
    def factor(self) -> float:
        return normalize.setting_for(self.name, self.reading.factors, 1.0)

    @cached_property
    def cells(self) -> pa.ChunkedArray:
        if self.is_absent:
            return pa.chunked_array([pa.nulls(len(self.sheet), pa.string())])
        return self.sheet.table.column(self.name)

    @property
    def is_numeric(self) -> bool:
        return self.name in self.sheet.numbers

    @property
    def is_timestamp(self) -> bool:
        return bool(pa.types.is_timestamp(self.cells.type) or pa.types.is_date(self.cells.type))

    @property
    def has_single_values(self) -> bool:
        return not (pa.types.is_nested(self.cells.type) or "binary" in str(self.cells.type))

    @property
    def distinct(self) -> tuple[pa.Array, Indices]:
        """Return the distinct texts and each row's index into them, so each is parsed only once."""
        if self.is_numeric:
            encoded = self.cells.combine_chunks().dictionary_encode(null_encoding="encode")
            texts = numbers.format_numbers(encoded.dictionary).cast(pa.large_string()).fill_null("")
            return texts, encoded.indices.to_numpy()
        if self.name not in self.sheet.texts:
            try:
                cells = self.cells.combine_chunks().cast(pa.large_string())
            except pa.ArrowException:
                raise FedGenError(
                    f"{self.sheet.source}: column '{self.name}' holds {self.cells.type}, not "
                    "single values. Correct data.types, or add it to data.ignore."
                ) from None
            encoded = (cells.fill_null("") if cells.null_count else cells).dictionary_encode()
            self.sheet.texts[self.name] = encoded.dictionary, encoded.indices.to_numpy()
        return self.sheet.texts[self.name]

    def texts(self, convert: Callable[[str], str], nulls: frozenset[str] = MISSING) -> np.ndarray:
        """Return each cell's text after `convert`, or "" if it is missing."""
        texts, codes = self.distinct
        strings = np.array([convert(text) for text in texts.to_pylist()], dtype=object)
        strings[self.are_missing(texts, nulls)] = ""
        return strings[codes]

    def hashes(self) -> Hashes:
        """Hash each cell's text, alike at every site and whatever its case or leading zeros."""
        texts, codes = self.distinct
        hashes = _hash_texts(pc.utf8_ltrim(pc.utf8_lower(texts), "0"))
        return np.where(self.are_missing(texts, MISSING), np.uint64(0), hashes)[codes]

    def exact_hashes(self) -> Hashes:
        """Hash each cell exactly as it is written. An empty one gives 0."""
        texts, codes = self.distinct
        return (_hash_texts(texts) - np.uint64(1))[codes]

    def plain_numbers(self) -> Numbers:
        """Return the values of a column that `is_numeric`, with nothing inferred."""
        return self.without_markers(self.sheet.numbers[self.name])

    def numbers(self) -> Numbers:
        in_percent = None
        if self.parsing and self.parsing.by_cell:
            return self._numbers_by_cell()
        if self.is_numeric:
            values = self.plain_numbers()
        else:
            texts, codes = self.distinct
            present = texts.filter(~self.are_missing(texts, MISSING)) if len(texts) < 9 else None
            lowered = {each.lower() for each in present.to_pylist()} if present else set()
            if lowered and lowered <= {"true", "false", "yes", "no"}:
                return self.booleans()  # where the other sites write 1 and 0
            values = self.parse_numbers(texts, lambda bad: bad[codes])[codes]
            if self.unit == PERCENT:
                in_percent = pc.ends_with(texts, PERCENT).to_numpy(zero_copy_only=False)[codes]
        if self.parsing:
            values = self.without_sentinels(values)
        if (too_large := np.abs(values) > MAX_MAGNITUDE).any():
            self._report_unreadable(too_large, f"is too large to compute with. {IF_MISSING}.")
            values = np.where(too_large, np.nan, values)
        if self.parsing and PERCENT in (self.unit, self.parsing.unit) and self.factor == 1:
            has_sign = np.zeros(len(values), dtype=bool) if in_percent is None else in_percent
            return to_agreed_scale(values, has_sign, self.parsing)
        return values

    def _numbers_by_cell(self) -> Numbers:
        texts, codes = self.distinct
        mark = self.reading.decimal or next(iter(self.sheet.marks), None)
        parsed = read_each_measurement(texts)
        # A file's separator says what 1,234 is, and leaves 1.234 as it stands.
        has_comma = pc.match_substring(texts, ",").to_numpy(zero_copy_only=False)
        values = np.where(has_comma, parsed.with_mark(mark), parsed.with_mark(self.reading.decimal))
        for at in np.flatnonzero(np.isnan(values)):
            values[at] = ANSWERS.get(texts[at].as_py().strip().lower(), np.nan)
        is_lost = self.are_missing(texts, MISSING_AMONG_NUMBERS) | (np.abs(values) > MAX_MAGNITUDE)
        if self.parsing and self.has_sentinels:
            is_lost |= np.isin(values, self.parsing.sentinels)
        return self.without_markers(np.where(is_lost, np.nan, values))[codes]

    def cache_sentinels(self, found: list[float], rows: int) -> None:
        """Cache the sentinels that profiling found, if it saw the whole column."""
        if rows == len(self.sheet):
            self.sheet.sentinels[self.name, False, *self._markers] = found

    def without_sentinels(self, values: Numbers, are_dates: bool = False) -> Numbers:
        """Replace this file's sentinels, and those of the training sites, with NaN."""
        if not (self.parsing and self.parsing.finds_sentinels and self.has_sentinels):
            return values
        key = self.name, are_dates, *self._markers
        is_common = sentinels.is_common_date if are_dates else sentinels.is_common_number
        if key not in self.sheet.sentinels:
            distinct, counts = sentinels.distinct_values(values)
            self.sheet.sentinels[key] = sentinels.find_sentinels(distinct, counts, is_common)
        codes = {*self.parsing.sentinels}
        for each in self.sheet.sentinels[key]:
            # Lists may be overlapping windows, which repeat every reading.
            is_zero = not each and len(values) == len(self.sheet)
            typical = self.parsing.magnitude  # 99 is not a sentinel among oxygen saturations
            is_typical = typical is not None and each > 0 and abs(math.log10(each) - typical) < 0.1
            if not is_typical and (is_common(each) or is_zero or self.parsing.odd_sentinels):
                codes.add(each)
        self.sentinels = [each for each in sorted(codes) if (values == each).any()]
        if not self.sentinels:
            return values
        self.sentinel_rows = np.isin(values, self.sentinels)
        return np.where(self.sentinel_rows, np.nan, values)

    def without_markers(self, values: Numbers) -> Numbers:
        if not self._markers:
            return values
        markers = numbers.read_numbers(pa.array(self._markers)).with_mark(self.reading.decimal)
        return np.where(np.isin(values, markers), np.nan, values)

    def parse_numbers(self, texts: pa.Array, to_rows: Callable[[Any], Any]) -> Numbers:
        """Parse `texts`. `to_rows` maps a mask of them to a mask of rows, for an error message."""
        missing = self.are_missing(texts, MISSING_AMONG_NUMBERS)
        if self.parsing:
            measured = read_measurements(texts, self.parsing.unit)
            parsed, self.unit = measured.parsed, measured.unit
            self.is_censored = bool((measured.censored & ~missing).any())
        else:
            parsed = numbers.read_numbers(texts)
        if (invalid := ~parsed.is_number & ~missing).any():
            self._report_unreadable(
                to_rows(invalid),
                f"is not a number. {IF_MISSING}; if it stands for one, use data.recode; if the "
                "column holds text, set its data.types.",
            )
        mark = self._decimal_mark(parsed.observed_marks, texts)
        if mark is None and (ambiguous := parsed.is_ambiguous & ~missing).any():
            problem = "may have a decimal mark or a thousands separator. Set data.decimal."
            self.refuse(to_rows(ambiguous), problem, DECIMAL_MARKS)
        return np.where(missing, np.nan, parsed.with_mark(mark))

    def booleans(self) -> Numbers:
        texts, codes = self.distinct
        truths = [normalize.BOOLEANS.get(value_key(text), np.nan) for text in texts.to_pylist()]
        missing = self.are_missing(texts, MISSING_AMONG_NUMBERS)
        if (invalid := np.isnan(truths) & ~missing).any():
            problem = f"is neither yes nor no. {IF_MISSING}, or make it a category in data.types."
            self._report_unreadable(invalid[codes], problem)
        return np.where(missing, np.nan, truths)[codes]

    def dates(self, in_utc: bool = True) -> Numbers:
        values = self._dates()
        if self._markers:
            markers = read_dates(self._markers).by_order[self.reading.date_order or "dmy"]
            values = np.where(np.isin(values, markers), np.nan, values)
        values = self.without_sentinels(values, are_dates=True)
        is_epoch = self.is_numeric and from_epoch(self.plain_numbers()) is not None
        is_utc = is_epoch or getattr(self.cells.type, "tz", None)
        if is_utc or not (in_utc and self.reading.time_zone):
            return values
        texts, codes = self.distinct
        is_absolute = np.array([*map(has_offset, texts.to_pylist())])[codes]
        return np.where(is_absolute, values, to_utc(values, self.reading.time_zone))

    def _dates(self) -> Numbers:
        if self.is_timestamp:
            return (self.cells.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if self.parsing and self.parsing.by_cell:
            texts, codes = self.distinct
            by_order = read_dates(texts.to_pylist()).by_order
            return by_order[self.reading.date_order or "ymd"][codes]
        if self.is_numeric and (seconds := from_epoch(self.plain_numbers())) is not None:
            return seconds
        texts, codes = self.distinct
        pivot = self.reading.pivot_year or (self.parsing.pivot_year if self.parsing else None)
        parsed = read_date_column(texts, pivot)
        missing = self.are_missing(texts, MISSING_AMONG_NUMBERS)
        given = self.reading.date_order
        orders = [given] if given else parsed.best_orders()
        first, *others = (np.where(missing, np.nan, parsed.by_order[each]) for each in orders)
        if (invalid := np.isnan(first) & ~missing).any():
            problem = f"is not a date like the others. Write it as 2024-12-31 23:59. {IF_MISSING}."
            self._report_unreadable(invalid[codes], problem)
        for other in others:
            if (ambiguous := (other != first) & ~np.isnan(first)).any():
                choices: Choices = {DATE_ORDERS[each]: ("date-order", each) for each in orders}
                self.refuse(ambiguous[codes], AMBIGUOUS_DATE, choices)
        return first[codes]

    def are_missing(self, texts: pa.Array, nulls: frozenset[str]) -> Flags:
        if len(texts) <= FEW_TEXTS:
            flags = np.array([(text or "").lower() in nulls for text in texts.to_pylist()], bool)
        else:
            found = pc.is_in(pc.utf8_lower(texts), _as_array(nulls, texts.type))
            flags = found.to_numpy(zero_copy_only=False)
        if markers := set(map(value_key, self._markers)):
            keys = map(value_key, texts.to_pylist())
            return flags | np.array([key in markers for key in keys], bool)
        return flags

    def refuse(self, rows: Flags, problem: str, choices: Choices | None = None) -> NoReturn:
        raise self._error(rows, problem, choices)

    def _report_unreadable(self, rows: Flags, problem: str) -> None:
        """Refuse these rows or, if the type was only inferred, record them and continue."""
        if not (self.parsing and self.parsing.lenient):
            self.refuse(rows, problem)
        self.unreadable, self.unreadable_rows = self._error(rows, problem), rows

    def _error(self, rows: Flags, problem: str, choices: Choices | None = None) -> CellError:
        index, others = int(rows.argmax()), int(rows.sum()) - 1
        where = self.sheet.location(self.name, index)
        where += f" (and {others:,} more)" if others else ""
        value = self.cells[index].as_py()
        return CellError(where, "" if value is None or value != value else value, problem, choices)

    def _decimal_mark(self, observed: set[DecimalMark], texts: pa.Array) -> DecimalMark | None:
        """Return the decimal mark: the configured one, else the column's, else the file's."""
        marks = observed or set(self.sheet.marks)
        plain = self.sheet.defaults_to_point and not pc.any(pc.match_substring(texts, ",")).as_py()
        # A setting meant for semicolon files must not garble a plain one beside them.
        if self.reading.decimal and not (plain and marks == {"point"}):
            return self.reading.decimal
        if marks:
            return marks.pop() if len(marks) == 1 else None
        return "point" if plain else None


@cache
def _as_array(texts: frozenset[str], dtype: pa.DataType) -> pa.Array:
    return pa.array(sorted(texts), dtype)


def _hash_texts(texts: pa.Array) -> Hashes:
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[: len(texts) + 1]
    content = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[: offsets[-1]]
    positions = np.arange(len(content)) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = mix_bits(mix_bits((positions * 256 + content + 1).astype(np.uint64)))
    sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
    return np.diff(sums[offsets]) + np.uint64(1)
