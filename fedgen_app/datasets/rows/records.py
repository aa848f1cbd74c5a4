"""Records are one client's rows, which may be part of a file or come from several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices, factorize
from fedgen_app.common.errors import Choices
from fedgen_app.common.normalize import name_key
from fedgen_app.datasets.columns.parsing import Parsing
from fedgen_app.datasets.plan import PlannedColumn
from fedgen_app.datasets.rows.site_file import SiteFile
from fedgen_app.datasets.table import Sequences, Values


@dataclass(frozen=True)
class Records:
    pieces: list[tuple[SiteFile, Indices]]  # each file, with the client's rows in it

    @classmethod
    def of(cls, *files: SiteFile) -> "Records":
        return cls([(file, np.arange(len(file.sheet))) for file in files])

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.pieces)

    @property
    def files(self) -> list[SiteFile]:
        return [file for file, _ in self.pieces]

    def subset(self, rows: Indices) -> "Records":
        """Return the records of `rows`, which must ascend."""
        parts = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        pieces = zip(self.pieces, parts, self._starts, strict=False)
        kept = [(file, own[part - start]) for (file, own), part, start in pieces if len(part)]
        return Records(kept)

    def gather(self, read: Callable[[SiteFile], Values], rows: Indices | None = None) -> Values:
        if len(self.pieces) == 1:
            [(file, own)] = self.pieces
            if len(own) == len(file.sheet):
                return read(file) if rows is None else read(file)[rows]
            return read(file)[own if rows is None else own[rows]]
        parts = [read(file)[own] for file, own in self.pieces]
        joined = Sequences.join(parts) if isinstance(parts[0], Sequences) else np.concatenate(parts)
        return joined if rows is None else joined[rows]

    def read(
        self, name: str, kind: str, rows: Indices | None = None, parsing: Parsing | None = None
    ) -> Values:
        return self.gather(lambda file: file.read(name, kind, parsing), rows)

    def read_block(
        self, columns: Sequence[PlannedColumn], rows: Indices | None = None
    ) -> NDArray[np.float64]:
        """Read columns of numbers as `[columns, rows]`."""
        if len(self.pieces) > 1:
            return np.array([self.read(c.name, c.type, rows, c.parsing) for c in columns], float)
        [(file, own)] = self.pieces
        return file.read_block(columns, own if rows is None else own[rows])

    def identify(self, columns: Sequence[str], setting: str) -> tuple[list[str], Indices]:
        """Return the distinct values of `columns` taken together, and each row's index in them."""
        joined = np.full(len(self), "", dtype=object)
        for name in columns:
            for file in self.files:
                file.require(name, setting)
            spellings, codes = factorize(self.read(name, "name"))
            if "" in spellings:
                is_empty = codes == spellings.index("")
                self.refuse(name, is_empty, f"is empty, and {setting} needs it.")
            joined += np.array([f"{name_key(each)}\n" for each in spellings], dtype=object)[codes]
        keys, codes = factorize(joined)
        return [key.removesuffix("\n") for key in keys], codes

    def refuse(
        self, name: str, rows: NDArray[np.bool_], problem: str, choices: Choices | None = None
    ) -> NoReturn:
        for (file, own), flags in zip(self.pieces, np.split(rows, self._starts[1:-1]), strict=True):
            if flags.any():
                in_file = np.isin(np.arange(len(file.sheet)), own[flags])
                file.column(name).refuse(in_file, problem, choices)
        raise AssertionError("no row is flagged")

    def indices_in(self, whole: "Records") -> Indices:
        """Return where these rows lie among `whole`, which holds all the rows of their files."""
        starts = dict(zip(map(id, whole.files), whole._starts, strict=False))
        return np.concatenate([starts[id(file)] + own for file, own in self.pieces])

    def file_indices(self) -> NDArray[Any]:
        """Return the index of each row's file."""
        return np.repeat(np.arange(len(self.pieces)), np.diff(self._starts))

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *(len(rows) for _, rows in self.pieces)])
