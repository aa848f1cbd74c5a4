"""One column of one file, read as the type that it is asked for."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgen_app.config.data import EVERY_COLUMN, Reading
from fedgen_app.datasets.cells.dates import read_dates
from fedgen_app.datasets.cells.numbers import Mark, read_numbers, spell
from fedgen_app.datasets.files.sheet import Sheet
from fedgen_app.datasets.table import Indices
from fedgen_app.errors import CellError, FedGenError
from fedgen_app.spelling import (
    MISSING,
    MISSING_AMONG_NUMBERS,
    TRUTHS,
    column_key,
    value_key,
)

Numbers = NDArray[np.float64]
IF_MISSING = "If it means 'missing', add it to data.missing"
LARGEST = 1e150  # its square must be finite


class Column:
    """A column that the file lacks reads as missing throughout."""

    def __init__(self, sheet: Sheet, name: str, reading: Reading) -> None:
        self.sheet = sheet
        self.name = sheet.names.get(column_key(name), name)
        self.reading = reading
        self.is_absent = column_key(name) not in sheet.names
        if self.is_absent:
            self.cells = pa.chunked_array([pa.nulls(len(sheet), pa.string())])
        else:
            self.cells = sheet.table.column(self.name)
        self._markers = [
            marker
            for column, markers in reading.missing.items()
            if column == EVERY_COLUMN or column_key(column) == column_key(name)
            for marker in markers
        ]

    @property
    def is_numeric(self) -> bool:
        return bool(self.cells.type == pa.float64())

    @property
    def is_stamped(self) -> bool:
        return bool(pa.types.is_timestamp(self.cells.type) or pa.types.is_date(self.cells.type))

    @cached_property
    def distinct(self) -> tuple[pa.Array, Indices]:
        """The different texts, and each row's place among them. Work is done once per text."""
        try:
            encoded = self.cells.combine_chunks()
            encoded = spell(encoded) if self.is_numeric else encoded.cast(pa.large_string())
        except pa.ArrowException:
            raise FedGenError(
                f"{self.sheet.source}: column '{self.name}' holds {self.cells.type}, not single "
                "values. Correct data.types, or add it to data.ignore."
            ) from None
        encoded = encoded.cast(pa.large_string()).fill_null("").dictionary_encode()
        return encoded.dictionary, encoded.indices.to_numpy()

    def words(self, form: Callable[[str], str], usual: frozenset[str] = MISSING) -> NDArray[Any]:
        """Each cell's text in the given `form`, or "" if it is missing."""
        texts, codes = self.distinct
        formed = np.array([form(text) for text in texts.to_pylist()], dtype=object)
        formed[self.are_missing(texts, usual)] = ""
        return formed[codes]

    def numbers(self) -> Numbers:
        if self.is_numeric:
            values = self.without_markers(self.cells.to_numpy())
        else:
            texts, codes = self.distinct
            spelt = (
                set(texts.filter(~self.are_missing(texts, MISSING)).to_pylist())
                if len(texts) < 9
                else set()
            )
            if spelt and {each.lower() for each in spelt} <= {"true", "false", "yes", "no"}:
                return self.booleans()  # where the other sites write 1 and 0
            values = self.parse_numbers(texts, lambda bad: bad[codes])[codes]
        if (huge := np.abs(values) > LARGEST).any():
            self.refuse(huge, f"is too large to compute with. {IF_MISSING}.")
        return values

    def without_markers(self, values: Numbers) -> Numbers:
        if not self._markers:
            return values
        markers = read_numbers(pa.array(self._markers)).under(self.reading.decimal)
        return np.where(np.isin(values, markers), np.nan, values)

    def parse_numbers(self, texts: pa.Array, rows_of: Callable[[Any], Any]) -> Numbers:
        """`rows_of` turns flags on the `texts` into flags on the rows, for a message."""
        readings, missing = read_numbers(texts), self.are_missing(texts, MISSING_AMONG_NUMBERS)
        if (stray := ~readings.is_number & ~missing).any():
            self.refuse(
                rows_of(stray),
                f"is not a number. {IF_MISSING}; if the column is words, set its data.types.",
            )
        mark = self._mark(readings.marks_shown, texts)
        if mark is None and (doubtful := readings.is_ambiguous & ~missing).any():
            self.refuse(
                rows_of(doubtful),
                "may have a decimal mark or a thousands separator. Set data.decimal to point or "
                "comma.",
            )
        return np.where(missing, np.nan, readings.under(mark))

    def booleans(self) -> Numbers:
        texts, codes = self.distinct
        truths = [TRUTHS.get(value_key(text), np.nan) for text in texts.to_pylist()]
        missing = self.are_missing(texts, MISSING_AMONG_NUMBERS)
        if (stray := np.isnan(truths) & ~missing).any():
            self.refuse(
                stray[codes],
                f"is neither yes nor no. {IF_MISSING}, or make it a category in data.types.",
            )
        return np.where(missing, np.nan, truths)[codes]

    def dates(self) -> Numbers:
        values = self._dates()
        markers = read_dates(self._markers).by_order[self.reading.date_order or "dmy"]
        return np.where(np.isin(values, markers), np.nan, values)

    def _dates(self) -> Numbers:
        if self.is_stamped:
            return (self.cells.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        texts, codes = self.distinct
        readings, missing = (
            read_dates(texts.to_pylist()),
            self.are_missing(texts, MISSING_AMONG_NUMBERS),
        )
        given = self.reading.date_order
        first, *others = (
            np.where(missing, np.nan, readings.by_order[order])
            for order in ([given] if given else readings.orders_that_fit())
        )
        if (stray := np.isnan(first) & ~missing).any():
            self.refuse(
                stray[codes],
                f"is not a date like the others. Write it as 2024-12-31 23:59. {IF_MISSING}.",
            )
        for other in others:
            if (doubtful := (other != first) & ~missing).any():
                self.refuse(
                    doubtful[codes],
                    "may be read in two orders. Set data.date-order to dmy, mdy or ymd.",
                )
        return first[codes]

    def are_missing(self, texts: pa.Array, usual: frozenset[str]) -> NDArray[np.bool_]:
        found = pc.is_in(pc.utf8_lower(texts), pa.array(sorted(usual), texts.type))
        flags: NDArray[np.bool_] = found.to_numpy(zero_copy_only=False)
        if markers := set(map(value_key, self._markers)):
            flags = flags | np.array(
                [value_key(text) in markers for text in texts.to_pylist()], bool
            )
        return flags

    def refuse(self, rows: NDArray[np.bool_], problem: str) -> NoReturn:
        index, others = int(rows.argmax()), int(rows.sum()) - 1
        place = self.sheet.place(self.name, index) + (f" (and {others:,} more)" if others else "")
        value = self.cells[index].as_py()
        raise CellError(place, "" if value is None or value != value else value, problem)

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
