"""One column of one file, read as the type that it is asked for."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgen_app.common.errors import CellError, Choices, FedGenError
from fedgen_app.common.normalize import (
    MISSING,
    MISSING_AMONG_NUMBERS,
    TRUTHS,
    column_key,
    setting_for,
    value_key,
)
from fedgen_app.config.data import EVERY_COLUMN, Reading
from fedgen_app.datasets.cells.dates import from_epoch, has_offset, read_date_column, read_dates
from fedgen_app.datasets.cells.measurements import PERCENT, in_agreed_percent, read_measurements
from fedgen_app.datasets.cells.numbers import Mark, read_numbers, spell
from fedgen_app.datasets.cells.sentinels import (
    distinct_values,
    find_sentinels,
    is_customary_date,
    is_customary_number,
)
from fedgen_app.datasets.cells.zones import to_utc
from fedgen_app.datasets.files.sheet import Sheet
from fedgen_app.datasets.overlap import Hashes, mix
from fedgen_app.datasets.parsing import Parsing
from fedgen_app.datasets.table import Indices

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
IF_MISSING = "If it means 'missing', add it to data.missing"
LARGEST = 1e150  # its square must be finite
DECIMAL_MARKS: Choices = {
    "If 1.234 is a little over 1": ("decimal", "point"),
    "If 1,234 is a little over 1": ("decimal", "comma"),
}
FEW_TEXTS = 20  # for which Python is quicker than a call to pyarrow
FIRST_PARTS = {"dmy": "day", "mdy": "month", "ymd": "year"}


class Column:
    """A column that the file lacks reads as missing throughout."""

    def __init__(
        self, sheet: Sheet, name: str, reading: Reading, parsing: Parsing | None = None
    ) -> None:
        key = column_key(name)
        self.sheet = sheet
        self.name = sheet.names.get(key, name)
        self.reading = reading
        self.parsing = parsing
        self.is_absent = key not in sheet.names
        listed = [
            markers for column, markers in reading.missing.items() if column_key(column) == key
        ]
        self._markers = [*reading.missing.get(EVERY_COLUMN, []), *chain(*listed)]
        self.has_sentinels = [] not in listed  # an empty list says that every value is real
        # What reading the column has shown.
        self.unreadable: CellError | None = None
        self.unreadable_rows: Flags | None = None
        self.sentinels: list[float] = []
        self.sentinel_rows: Flags | None = None
        self.unit = ""
        self.is_censored = False

    @property
    def factor(self) -> float:
        return setting_for(self.name, self.reading.factors, 1.0)

    @cached_property
    def cells(self) -> pa.ChunkedArray:
        if self.is_absent:
            return pa.chunked_array([pa.nulls(len(self.sheet), pa.string())])
        return self.sheet.table.column(self.name)

    @property
    def is_numeric(self) -> bool:
        return self.name in self.sheet.numbers

    @property
    def is_stamped(self) -> bool:
        return bool(pa.types.is_timestamp(self.cells.type) or pa.types.is_date(self.cells.type))

    @property
    def distinct(self) -> tuple[pa.Array, Indices]:
        """The different texts, and each row's place among them. Work is done once per text."""
        if self.is_numeric:
            encoded = self.cells.combine_chunks().dictionary_encode(null_encoding="encode")
            texts = spell(encoded.dictionary).cast(pa.large_string()).fill_null("")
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

    def words(self, form: Callable[[str], str], usual: frozenset[str] = MISSING) -> NDArray[Any]:
        """Each cell's text in the given `form`, or "" if it is missing."""
        texts, codes = self.distinct
        formed = np.array([form(text) for text in texts.to_pylist()], dtype=object)
        formed[self.are_missing(texts, usual)] = ""
        return formed[codes]

    def hashes(self) -> Hashes:
        """Hash each cell's text, alike at every site and whatever its case or leading zeros."""
        texts, codes = self.distinct
        plain = pc.utf8_ltrim(pc.utf8_lower(texts), "0")
        offsets = np.frombuffer(plain.buffers()[1], np.int64)[: len(plain) + 1]
        content = np.frombuffer(plain.buffers()[2] or b"", np.uint8)[: offsets[-1]]
        places = np.arange(len(content)) - np.repeat(offsets[:-1], np.diff(offsets))
        terms = mix(mix((places * 256 + content + 1).astype(np.uint64)))
        sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
        hashes = np.diff(sums[offsets]) + np.uint64(1)
        return np.where(self.are_missing(texts, MISSING), np.uint64(0), hashes)[codes]

    def plain_numbers(self) -> Numbers:
        """Return the values of a column that `is_numeric`, with nothing inferred."""
        return self.without_markers(self.sheet.numbers[self.name])

    def numbers(self) -> Numbers:
        in_percent = None
        if self.is_numeric:
            values = self.plain_numbers()
        else:
            texts, codes = self.distinct
            present = texts.filter(~self.are_missing(texts, MISSING)) if len(texts) < 9 else None
            spelt = {each.lower() for each in present.to_pylist()} if present else set()
            if spelt and spelt <= {"true", "false", "yes", "no"}:
                return self.booleans()  # where the other sites write 1 and 0
            values = self.parse_numbers(texts, lambda bad: bad[codes])[codes]
            if self.unit == PERCENT:
                in_percent = pc.ends_with(texts, PERCENT).to_numpy(zero_copy_only=False)[codes]
        if self.parsing:
            values = self.without_sentinels(values)
        if (huge := np.abs(values) > LARGEST).any():
            self._cannot_read(huge, f"is too large to compute with. {IF_MISSING}.")
            values = np.where(huge, np.nan, values)
        if self.parsing and PERCENT in (self.unit, self.parsing.unit) and self.factor == 1:
            signed = np.zeros(len(values), dtype=bool) if in_percent is None else in_percent
            return in_agreed_percent(values, signed, self.parsing)
        return values

    def note_sentinels(self, sentinels: list[float], rows: int) -> None:
        """Keep what profiling has found, if it saw the whole column."""
        if rows == len(self.sheet):
            self.sheet.sentinels[self.name, False, *self._markers] = sentinels

    def without_sentinels(self, values: Numbers, are_dates: bool = False) -> Numbers:
        """Make missing the sentinels that this file shows, and those of the training sites."""
        if not (self.parsing and self.parsing.finds_sentinels and self.has_sentinels):
            return values
        key = self.name, are_dates, *self._markers
        is_customary = is_customary_date if are_dates else is_customary_number
        if key not in self.sheet.sentinels:
            self.sheet.sentinels[key] = find_sentinels(*distinct_values(values), is_customary)
        codes = {*self.parsing.sentinels}
        for each in self.sheet.sentinels[key]:
            # Lists may be overlapping windows, which repeat every reading.
            is_zero = not each and len(values) == len(self.sheet)
            usual = self.parsing.magnitude  # 99 is no code among oxygen saturations
            is_usual = usual is not None and each > 0 and abs(math.log10(each) - usual) < 0.1
            if not is_usual and (is_customary(each) or is_zero or self.parsing.odd_sentinels):
                codes.add(each)
        self.sentinels = [each for each in sorted(codes) if (values == each).any()]
        if not self.sentinels:
            return values
        self.sentinel_rows = np.isin(values, self.sentinels)
        return np.where(self.sentinel_rows, np.nan, values)

    def without_markers(self, values: Numbers) -> Numbers:
        if not self._markers:
            return values
        markers = read_numbers(pa.array(self._markers)).under(self.reading.decimal)
        return np.where(np.isin(values, markers), np.nan, values)

    def parse_numbers(self, texts: pa.Array, rows_of: Callable[[Any], Any]) -> Numbers:
        """`rows_of` turns flags on the `texts` into flags on the rows, for a message."""
        missing = self.are_missing(texts, MISSING_AMONG_NUMBERS)
        if self.parsing:
            measured = read_measurements(texts, self.parsing.unit)
            readings, self.unit = measured.readings, measured.unit
            self.is_censored = bool((measured.censored & ~missing).any())
        else:
            readings = read_numbers(texts)
        if (stray := ~readings.is_number & ~missing).any():
            self._cannot_read(
                rows_of(stray),
                f"is not a number. {IF_MISSING}; if it stands for one, use data.recode; if the "
                "column is words, set its data.types.",
            )
        mark = self._mark(readings.marks_shown, texts)
        if mark is None and (doubtful := readings.is_ambiguous & ~missing).any():
            problem = "may have a decimal mark or a thousands separator. Set data.decimal."
            self.refuse(rows_of(doubtful), problem, DECIMAL_MARKS)
        return np.where(missing, np.nan, readings.under(mark))

    def booleans(self) -> Numbers:
        texts, codes = self.distinct
        truths = [TRUTHS.get(value_key(text), np.nan) for text in texts.to_pylist()]
        missing = self.are_missing(texts, MISSING_AMONG_NUMBERS)
        if (stray := np.isnan(truths) & ~missing).any():
            self._cannot_read(
                stray[codes],
                f"is neither yes nor no. {IF_MISSING}, or make it a category in data.types.",
            )
        return np.where(missing, np.nan, truths)[codes]

    def dates(self, in_utc: bool = True) -> Numbers:
        values = self._dates()
        if self._markers:
            markers = read_dates(self._markers).by_order[self.reading.date_order or "dmy"]
            values = np.where(np.isin(values, markers), np.nan, values)
        values = self.without_sentinels(values, are_dates=True)
        is_epoch = self.is_numeric and from_epoch(self.plain_numbers()) is not None
        if (
            not (in_utc and self.reading.time_zone)
            or is_epoch
            or getattr(self.cells.type, "tz", None)
        ):
            return values
        texts, codes = self.distinct
        is_absolute = np.array([*map(has_offset, texts.to_pylist())])[codes]
        return np.where(is_absolute, values, to_utc(values, self.reading.time_zone))

    def _dates(self) -> Numbers:
        if self.is_stamped:
            return (self.cells.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if self.is_numeric and (seconds := from_epoch(self.plain_numbers())) is not None:
            return seconds
        texts, codes = self.distinct
        pivot = self.reading.pivot_year or (self.parsing.pivot_year if self.parsing else None)
        readings = read_date_column(texts, pivot)
        missing = self.are_missing(texts, MISSING_AMONG_NUMBERS)
        given = self.reading.date_order
        orders = [given] if given else readings.orders_that_fit()
        first, *others = (np.where(missing, np.nan, readings.by_order[each]) for each in orders)
        if (stray := np.isnan(first) & ~missing).any():
            self._cannot_read(
                stray[codes],
                f"is not a date like the others. Write it as 2024-12-31 23:59. {IF_MISSING}.",
            )
        for other in others:
            if (doubtful := (other != first) & ~np.isnan(first)).any():
                self.refuse(
                    doubtful[codes],
                    "may be read in two orders. Set data.date-order, for all sites or for one.",
                    {
                        f"If the {FIRST_PARTS[each]} is first": ("date-order", each)
                        for each in orders
                    },
                )
        return first[codes]

    def are_missing(self, texts: pa.Array, usual: frozenset[str]) -> NDArray[np.bool_]:
        if len(texts) <= FEW_TEXTS:
            flags = np.array([(text or "").lower() in usual for text in texts.to_pylist()], bool)
        else:
            found = pc.is_in(pc.utf8_lower(texts), _as_array(usual, texts.type))
            flags = found.to_numpy(zero_copy_only=False)
        if markers := set(map(value_key, self._markers)):
            flags = flags | np.array(
                [value_key(text) in markers for text in texts.to_pylist()], bool
            )
        return flags

    def refuse(self, rows: Flags, problem: str, choices: Choices | None = None) -> NoReturn:
        raise self._error(rows, problem, choices)

    def _cannot_read(self, rows: Flags, problem: str) -> None:
        """Refuse these rows or, if the type was only inferred, note them and go on."""
        if not (self.parsing and self.parsing.lenient):
            self.refuse(rows, problem)
        self.unreadable, self.unreadable_rows = self._error(rows, problem), rows

    def _error(self, rows: Flags, problem: str, choices: Choices | None = None) -> CellError:
        index, others = int(rows.argmax()), int(rows.sum()) - 1
        place = self.sheet.place(self.name, index) + (f" (and {others:,} more)" if others else "")
        value = self.cells[index].as_py()
        return CellError(place, "" if value is None or value != value else value, problem, choices)

    def _mark(self, shown: set[Mark], texts: pa.Array) -> Mark | None:
        """The setting, or else what the column shows, or else what the rest of the file does."""
        marks = shown or set(self.sheet.marks)
        usual = self.sheet.points_are_usual and not pc.any(pc.match_substring(texts, ",")).as_py()
        # A setting meant for semicolon files must not garble a plain one beside them.
        if self.reading.decimal and not (usual and marks == {"point"}):
            return self.reading.decimal
        if marks:
            return marks.pop() if len(marks) == 1 else None
        return "point" if usual else None


@cache
def _as_array(texts: frozenset[str], kind: pa.DataType) -> pa.Array:
    return pa.array(sorted(texts), kind)
