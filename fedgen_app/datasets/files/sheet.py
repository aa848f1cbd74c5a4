"""A Sheet is a parsed file. Every reader builds one from columns of cells, with SheetBuilder."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgen_app.common import limits
from fedgen_app.common.arrays import Indices, Numbers
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import column_key, normalize_text
from fedgen_app.config.data import ReadSettings
from fedgen_app.datasets.cells import numbers
from fedgen_app.datasets.cells.numbers import DecimalMark
from fedgen_app.datasets.files.singles import widen
from fedgen_app.datasets.memory_maps import is_large, stored

UNNAMED = "unnamed-"
MAX_NAME_LENGTH = 1_000
DOUBLE, _BLANK = pa.float64(), pa.scalar("")
CELLS_WORTH_RELEASING = 1_000_000  # for less, fetching the memory anew would slow the next file


@dataclass(frozen=True)
class ReadRequest:
    """A request tells a reader how to read a file. Names are those after `reading.rename`."""

    reading: ReadSettings
    label: str = ""
    expected: Sequence[str] = ()  # names by which the header is recognised
    verbatim: Sequence[str] = ()  # columns in which 1.10 is not 1.1
    by_cell: bool = False  # whether no row may affect how another is read

    def renamed(self, name: str) -> str:
        exact = self.reading.rename.get(name)
        return exact or self._renames.get(column_key(name), normalize_text(name))

    def recognises(self, cells: Iterable[str]) -> bool:
        """Tell whether any of the cells names an expected column."""
        names = (self.renamed(cell[:MAX_NAME_LENGTH]) for cell in cells)
        return not self._expected.isdisjoint(map(column_key, names))

    def names_for(self, width: int) -> list[str]:
        """Name the columns of a table without a header. A table to predict may lack the label."""
        given = self.reading.columns
        unlabelled = [name for name in given if column_key(name) != column_key(self.label)]
        numbered = [f"column-{number}" for number in range(1, width + 1)]
        return unlabelled if len(unlabelled) == width else given or numbered

    def skips(self, number: int, cells: Iterable[str]) -> bool:
        """Tell whether `skip-rows` lists a row, by its number or by its first words."""
        first = normalize_text(next((cell for cell in cells if cell.strip()), "")).casefold()
        listed = self.reading.skip_rows
        prefixes = tuple(f"{each.casefold()} " for each in listed if isinstance(each, str))
        return number in listed or f"{first} ".startswith(prefixes)

    def keeps_text(self, name: str) -> bool:
        return self.by_cell or column_key(name) in self._verbatim

    @cached_property
    def _verbatim(self) -> set[str]:
        return set(map(column_key, self.verbatim))

    @cached_property
    def _expected(self) -> set[str]:
        return {column_key(name) for name in (self.label, *self.expected) if name}

    @cached_property
    def _renames(self) -> dict[str, str]:
        return {column_key(old): new for old, new in self.reading.rename.items()}


@dataclass(frozen=True)
class Sheet:
    source: str
    table: pa.Table
    rows: Indices  # each row's number, as the user's editor shows it
    marks: list[DecimalMark] = field(default_factory=list)  # the decimal marks that the file shows
    defaults_to_point: bool = True  # whether its format makes 1.234 a little over 1
    notices: list[str] = field(default_factory=list)
    is_grid: bool = False  # whether its reader has dropped the rows of units and of `skip-rows`
    # `Column` caches its distinct texts and its sentinels here. `replace` starts them afresh.
    texts: dict[str, tuple[pa.Array, Indices]] = field(default_factory=dict, init=False)
    sentinels: dict[tuple[Any, ...], list[float]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> dict[str, str]:
        """Map each column's `column_key` to its name in this file."""
        return {column_key(name): name for name in self.table.column_names}

    @cached_property
    def numbers(self) -> dict[str, Numbers]:
        """Map each column that holds plain numbers to its values, which are not copied."""
        columns = zip(self.table.column_names, self.table.columns, strict=True)
        return {name: cells.to_numpy() for name, cells in columns if cells.type == DOUBLE}

    def with_column(self, name: str, cells: pa.Array) -> "Sheet":
        index = self.table.column_names.index(name)
        return replace(self, table=self.table.set_column(index, name, cells))

    def location(self, name: str, index: int) -> str:
        return f"{self.source}, column '{self.names[column_key(name)]}', row {self.rows[index]}"


class SheetBuilder:
    """A builder takes columns a chunk at a time, and keeps numbers as doubles from the start."""

    def __init__(self, source: str, request: ReadRequest) -> None:
        self.source, self.request = source, request
        self.notices: list[str] = []
        self._chunks: dict[str, list[pa.Array]] = {}
        self._closed: set[str] = set()
        self.marks: set[DecimalMark] = set()

    def name_columns(self, header: Sequence[str]) -> list[str]:
        if len(header) > limits.COLUMNS:
            raise FedGenError(
                f"{self.source} has {len(header):,} columns, and the limit is {limits.COLUMNS:,}. "
                "If they are readings over time, put them in one list column."
            )
        names = [
            self.request.renamed(name) or self.request.renamed(f"{UNNAMED}{index}")
            for index, name in enumerate(self._number_duplicates(header), start=1)
        ]
        first_index: dict[str, int] = {}
        for index, name in enumerate(names):
            if (other := first_index.setdefault(column_key(name), index)) != index:
                raise FedGenError(
                    f"{self.source}: columns {other + 1} and {index + 1} are both called "
                    f"'{name}', letter case aside. Rename one, in the file or with data.rename."
                )
        return names

    def _number_duplicates(self, header: Sequence[str]) -> list[str]:
        """Name the repeats of a column `x` as pandas does: `x.1`, `x.2` and so on."""
        names, seen = [], Counter[str]()
        for name in map(normalize_text, header):
            names.append(f"{name}.{seen[name]}" if name and seen[name] else name)
            seen[name] += 1
            is_label = column_key(self.request.renamed(name)) == column_key(self.request.label)
            if names[-1] != name and is_label and names[-1] == self.request.renamed(names[-1]):
                raise FedGenError(
                    f"{self.source} has two columns called '{name}', the label. Tell them apart "
                    f"with data.rename, which calls the second '{names[-1]}', and add a copy to "
                    "data.ignore."
                )
        return names

    def add(self, name: str, cells: pa.Array) -> None:
        if cells.type == DOUBLE:
            self._chunks.setdefault(name, []).append(cells)
            return
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if cells.type == pa.float32():
            cells = widen(cells)
        elif _is_numeric(cells.type):
            doubles = cells.cast(pa.float64(), safe=False)
            too_long = pa.types.is_integer(cells.type) and numbers.may_have_lost_digits(doubles)
            cells = cells.cast(pa.string()) if too_long else doubles
        elif _is_read_as_text(cells.type):
            cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
            if pc.any(is_blank := pc.equal(cells, _BLANK)).as_py():
                cells = pc.if_else(is_blank, None, cells)
            if not self.request.keeps_text(name):
                cells, marks = numbers.cast_if_numeric(cells)
                self.marks |= marks
        self._chunks.setdefault(name, []).append(cells)

    def close_column(self, name: str, rows: int, columns: int) -> None:
        """Take a whole column out of memory, if it has numbers and the table is large."""
        chunks = self._chunks.get(name, [])
        is_numeric = chunks and all(chunk.type == DOUBLE for chunk in chunks)
        if is_numeric and is_large(rows, columns) and name not in self._closed:
            self._chunks[name] = [pa.array(stored(pa.chunked_array(chunks).to_numpy(), columns))]
            self._closed.add(name)

    def finish(self, rows: Any, defaults_to_point: bool = True) -> Sheet:
        if not len(rows):
            raise FedGenError(f"{self.source} has no rows. Leave it out, or export it again.")
        columns, width = {}, len(self._chunks)
        for name in list(self._chunks):
            self.close_column(name, len(rows), width)
            column = self._concatenate(name, self._chunks.pop(name))
            # A separator at the end of each line makes a column without a name or a value.
            if not (name.startswith(UNNAMED) and _is_empty(column)):
                columns[name] = column
        if len(rows) * len(columns) > CELLS_WORTH_RELEASING:
            pa.default_memory_pool().release_unused()
        table, rows = pa.table(columns), np.asarray(rows, dtype=np.int64)
        return Sheet(self.source, table, rows, sorted(self.marks), defaults_to_point, self.notices)

    def _concatenate(self, name: str, chunks: list[pa.Array]) -> pa.Array | pa.ChunkedArray:
        if all(chunk.type == DOUBLE for chunk in chunks):
            # numpy can use one block without nulls in place.
            block = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
            return pa.array(block.to_numpy(zero_copy_only=False)) if block.null_count else block
        filled = [chunk for chunk in chunks if not _is_empty(chunk)] or chunks
        dtypes = {pa.string() if chunk.type == DOUBLE else chunk.type for chunk in filled}
        if len(dtypes) > 1:
            raise FedGenError(f"{self.source}: column '{name}' mixes lists and single values.")
        dtype = dtypes.pop()
        for index, chunk in enumerate(chunks):
            if _is_empty(chunk):
                chunks[index] = pa.nulls(len(chunk), dtype)
            elif chunk.type == DOUBLE:
                chunks[index] = numbers.format_numbers(chunk)
        return pa.chunked_array(chunks, dtype)


def _is_numeric(dtype: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(test(dtype) for test in tests)


def _is_read_as_text(dtype: pa.DataType) -> bool:
    tests = (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    return any(test(dtype) for test in (*tests, pa.types.is_boolean, pa.types.is_time))


def _is_empty(cells: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.is_null(cells, nan_is_null=True), min_count=0).as_py())
