"""A parsed file, and the one way of building it from columns of cells."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedgen_app.common import limits
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import column_key, normalize_text
from fedgen_app.config.data import Reading
from fedgen_app.datasets.cells.numbers import (
    Mark,
    compact,
    may_have_lost_digits,
    spell,
)

UNNAMED = "unnamed-"
LONGEST_NAME = 1_000
DOUBLE, _BLANK = pa.float64(), pa.scalar("")
CELLS_WORTH_RELEASING = 1_000_000  # for less, fetching the memory anew would slow the next file


@dataclass(frozen=True)
class Request:
    """What a reader is told. Names are those after `reading.rename`."""

    reading: Reading
    label: str = ""
    expected: Sequence[str] = ()  # names by which the header is recognised
    verbatim: Sequence[str] = ()  # columns in which 1.10 is not 1.1

    def renamed(self, name: str) -> str:
        return self.reading.rename.get(name) or self._renames.get(
            column_key(name), normalize_text(name)
        )

    def recognises(self, cells: Iterable[str]) -> bool:
        return any(
            column_key(self.renamed(cell[:LONGEST_NAME])) in self._expected for cell in cells
        )

    def names_for(self, width: int) -> list[str]:
        """For a table without a header. One that is to be predicted may lack the label."""
        given = self.reading.columns
        unlabelled = [name for name in given if column_key(name) != column_key(self.label)]
        numbered = [f"column-{place}" for place in range(1, width + 1)]
        return unlabelled if len(unlabelled) == width else given or numbered

    def skips(self, number: int, cells: Iterable[str]) -> bool:
        """Tell whether `skip-rows` lists a row, by its number or by its first words."""
        first = normalize_text(next((cell for cell in cells if cell.strip()), "")).casefold()
        return any(
            each == number
            if isinstance(each, int)
            else f"{first} ".startswith(f"{each.casefold()} ")
            for each in self.reading.skip_rows
        )

    def keeps_text(self, name: str) -> bool:
        return column_key(name) in self._verbatim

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
    rows: NDArray[np.int64]  # each row's number, as the user's editor shows it
    marks: list[Mark] = field(default_factory=list)  # the decimal marks that the file shows
    points_are_usual: bool = True  # whether its format makes 1.234 a little over 1
    notices: list[str] = field(default_factory=list)
    is_grid: bool = False  # whether its reader has dropped the rows of units and of `skip-rows`

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> dict[str, str]:
        """The columns as this file spells them, by `column_key`."""
        return {column_key(name): name for name in self.table.column_names}

    @cached_property
    def numbers(self) -> dict[str, NDArray[np.float64]]:
        """Map each column that holds plain numbers to its values, which are not copied."""
        columns = zip(self.table.column_names, self.table.columns, strict=True)
        return {name: cells.to_numpy() for name, cells in columns if cells.type == DOUBLE}

    @cached_property
    def texts(self) -> dict[str, tuple[pa.Array, NDArray[np.int64]]]:
        """Keep each column's different texts, with each row's place among them, once found."""
        return {}

    @cached_property
    def sentinels(self) -> dict[tuple[Any, ...], list[float]]:
        """Keep each column's sentinel values once they have been found, which takes a sort."""
        return {}

    def place(self, name: str, index: int) -> str:
        return f"{self.source}, column '{self.names[column_key(name)]}', row {self.rows[index]}"


class SheetBuilder:
    """Takes a column a piece at a time, and keeps numbers as doubles from the start."""

    def __init__(self, source: str, request: Request) -> None:
        self.source = source
        self.notices: list[str] = []
        self._request = request
        self._pieces: dict[str, list[pa.Array]] = {}
        self.marks: set[Mark] = set()

    def name_columns(self, header: Sequence[str]) -> list[str]:
        if len(header) > limits.COLUMNS:
            raise FedGenError(
                f"{self.source} has {len(header):,} columns, and the limit is {limits.COLUMNS:,}. "
                "If they are readings over time, put them in one list column."
            )
        names = [
            self._request.renamed(name) or self._request.renamed(f"{UNNAMED}{place}")
            for place, name in enumerate(self._numbered(header), start=1)
        ]
        first_place: dict[str, int] = {}
        for place, name in enumerate(names):
            if (other := first_place.setdefault(column_key(name), place)) != place:
                raise FedGenError(
                    f"{self.source}: columns {other + 1} and {place + 1} are both called "
                    f"'{name}', letter case aside. Rename one, in the file or with data.rename."
                )
        return names

    def _numbered(self, header: Sequence[str]) -> list[str]:
        """Name the repeats of a column `x` as pandas does: `x.1`, `x.2` and so on."""
        names, seen = [], Counter[str]()
        for name in map(normalize_text, header):
            names.append(f"{name}.{seen[name]}" if name and seen[name] else name)
            seen[name] += 1
            is_label = column_key(self._request.renamed(name)) == column_key(self._request.label)
            if names[-1] != name and is_label and names[-1] == self._request.renamed(names[-1]):
                raise FedGenError(
                    f"{self.source} has two columns called '{name}', the label. Tell them apart "
                    f"with data.rename, which calls the second '{names[-1]}', and add a copy to "
                    "data.ignore."
                )
        return names

    def add(self, name: str, cells: pa.Array) -> None:
        if cells.type == DOUBLE:
            self._pieces.setdefault(name, []).append(cells)
            return
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        verbatim = self._request.keeps_text(name)
        if _is_numeric(cells.type):
            # By way of text, so that a float32's 0.1 equals the 0.1 of a CSV file or a config.
            exact = cells.cast(pa.string()) if cells.type == pa.float32() else cells
            numbers = exact.cast(pa.float64(), safe=False)
            too_long = pa.types.is_integer(cells.type) and may_have_lost_digits(numbers)
            cells = cells.cast(pa.string()) if too_long else numbers
        elif _is_spelt_out(cells.type):
            cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
            if pc.any(is_blank := pc.equal(cells, _BLANK)).as_py():
                cells = pc.if_else(is_blank, None, cells)
            if not verbatim:
                cells, marks = compact(cells)
                self.marks |= marks
        self._pieces.setdefault(name, []).append(cells)

    def finish(self, rows: Any, points_are_usual: bool = True) -> Sheet:
        if not len(rows):
            raise FedGenError(f"{self.source} has no rows. Leave it out, or export it again.")
        columns = {}
        for name in list(self._pieces):
            column = self._joined(name, self._pieces.pop(name))
            # A separator at the end of each line makes a column without a name or a value.
            if not (name.startswith(UNNAMED) and _is_empty(column)):
                columns[name] = column
        if len(rows) * len(columns) > CELLS_WORTH_RELEASING:
            pa.default_memory_pool().release_unused()
        numbers = np.asarray(rows, dtype=np.int64)
        marks = sorted(self.marks)
        return Sheet(self.source, pa.table(columns), numbers, marks, points_are_usual, self.notices)

    def _joined(self, name: str, pieces: list[pa.Array]) -> pa.Array | pa.ChunkedArray:
        if all(piece.type == pa.float64() for piece in pieces):
            # One block without nulls, which numpy can use where it lies.
            whole = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
            return pa.array(whole.to_numpy(zero_copy_only=False)) if whole.null_count else whole
        filled = [piece for piece in pieces if not _is_empty(piece)] or pieces
        kinds = {pa.string() if piece.type == pa.float64() else piece.type for piece in filled}
        if len(kinds) > 1:
            raise FedGenError(f"{self.source}: column '{name}' mixes lists and single values.")
        kind = kinds.pop()
        return pa.chunked_array(
            [
                pa.nulls(len(piece), kind)
                if _is_empty(piece)
                else (spell(piece) if piece.type == pa.float64() else piece)
                for piece in pieces
            ],
            kind,
        )


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(test(kind) for test in tests)


def _is_spelt_out(kind: pa.DataType) -> bool:
    tests = (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
    return any(test(kind) for test in (*tests, pa.types.is_boolean, pa.types.is_time))


def _is_empty(cells: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.is_null(cells, nan_is_null=True), min_count=0).as_py())
