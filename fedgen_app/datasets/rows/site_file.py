"""Read one file's columns as values, with its site's settings applied. Each is parsed once."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import FedGenError, PrivateError, suggest
from fedgen_app.common.normalize import (
    MISSING,
    column_key,
    name_key,
    normalize_text,
    setting_for,
    value_key,
)
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.data import EVERY_COLUMN, DataSettings, ReadSettings
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.lists import read_number_lists, read_token_lists, read_vectors
from fedgen_app.datasets.cells.recoding import apply_fill_down, apply_recode
from fedgen_app.datasets.columns.parsing import Parsing
from fedgen_app.datasets.columns.roles import outcome_columns, role_columns
from fedgen_app.datasets.files.sheet import ReadRequest, Sheet
from fedgen_app.datasets.rows.conditions import apply_rule, passing_rows
from fedgen_app.datasets.rows.labels import OUTCOMES, LabelRule
from fedgen_app.datasets.rows.number_block import NumberBlock
from fedgen_app.datasets.table import MIXED, Sequences, Values

if TYPE_CHECKING:
    from fedgen_app.datasets.encoders.pretrained import Encoder
    from fedgen_app.datasets.plan import Plan, PlannedColumn

ONLY_BLANKS = frozenset({""})  # NA may be North America


def build_request(
    data: DataSettings, site: str | None, features: list[str], verbatim: list[str]
) -> ReadRequest:
    label = LabelRule.parse(data.label)
    roles, is_time = role_columns(data), data.derive == "remaining-time"
    names = [name for role in roles if role != "time" for name in roles[role]]
    verbatim = verbatim + [name for name, kind in data.types.items() if kind == "category"]
    return ReadRequest(
        data.reading_at(site),
        label.column,
        expected=[data.label, *names, *data.time, *outcome_columns(data), *features],
        verbatim=[*names, *verbatim, *([] if label.operator or is_time else [label.column])],
        by_cell=data.by_cell,
    )


class SiteFile:
    """A site file is a sheet with its settings. `site` is its name under `data.sites`, if any."""

    def __init__(self, sheet: Sheet, data: DataSettings, site: str | None) -> None:
        self.data = data
        self.site = site
        self.reading = data.reading_at(site)
        self.device = "auto"  # for a pretrained encoder
        self.is_plain_under: Plan | None = None  # a plan whose columns gave no finding
        self._values: dict[Hashable, Values] = {}
        self._columns_read: dict[Hashable, Column] = {}
        self._planned: tuple[Sequence[PlannedColumn], NumberBlock] | None = None
        self.sheet = apply_fill_down(sheet, self.reading.fill_down)
        for rows, section in self._sections:
            self.sheet = apply_recode(self.sheet, section.recode, rows)

    @classmethod
    def opened(
        cls, read: Callable[[str, ReadRequest], Sheet], source: str, data: DataSettings, site: str
    ) -> "SiteFile":
        file = cls(read(source, build_request(data, site, [], [])), data, site)
        file.keep_rows(data.filter)
        return file

    def has(self, name: str) -> bool:
        return column_key(name) in self.sheet.names

    def column(self, name: str, parsing: Parsing | None = None) -> Column:
        return Column(self.sheet, name, self.reading, parsing)

    def require(self, name: str, setting: str) -> None:
        if not self.has(name):
            # Without a header, the suggested names are some row's values.
            problem = f"{self.sheet.source} has no column '{name}' ({setting})."
            advice = "If the file has no header, set data.columns."
            choices = suggest(name, self.sheet.names.values())
            raise PrivateError(f"{problem} {choices} {advice}", f"{problem} {advice}")

    def check_settings(self) -> None:
        """Reject unknown column names in its site's section, which would silently do nothing."""
        own = self.data.sites.get(self.site or "", ReadSettings())
        for old, new in own.rename.items():
            if not self.has(new):
                self.require(old, f"data.sites.{self.site}.rename")
        for name in own.fill_down:
            self.require(name, f"data.sites.{self.site}.fill-down")
        for site in [own, *(section for _, section in self._sections[1:])]:
            missing = site.missing.keys() - {EVERY_COLUMN}
            for name in (*site.recode, *site.factors, *site.offsets, *missing):
                self.require(name, "data.sites; give its name after any rename")

    def read(self, name: str, kind: str, parsing: Parsing | None = None) -> Values:
        """Read a column as a type or, if it names clients or people, as `name` or `hash`."""
        if (key := (name, kind, parsing)) not in self._values:
            column = self.column(name, parsing)
            self._values[key] = self._readers[kind](column)
            self._columns_read[key] = column
        return self._values[key]

    def read_block(self, columns: Sequence["PlannedColumn"], rows: Indices) -> NDArray[np.float64]:
        """Read numbers as `[columns, rows]`. Every client asks for the very same sequence."""
        if not self._planned or self._planned[0] is not columns:
            values = [self.read(each.name, each.type, each.parsing) for each in columns]
            self._planned = columns, NumberBlock(values)
        return self._planned[1].take(rows)

    def parsed_column(self, name: str, kind: str, parsing: Parsing | None) -> Column:
        """Return the column with what reading it has shown, such as its sentinels."""
        self.read(name, kind, parsing)
        return self._columns_read[name, kind, parsing]

    def is_converted(self, name: str) -> bool:
        changed = (each for _, site in self._sections for each in (*site.factors, *site.offsets))
        return column_key(name) in map(column_key, changed)

    def conversions(self, name: str) -> str:
        """Return a hash of the settings that change the column's cells, or "" if none does."""
        tables = ((e.recode, e.factors, e.offsets, e.missing) for _, e in self._sections)
        own = ([setting_for(name, table, None) for table in each] for each in tables)
        changes = [each for each in own if any(each)]
        return str(derive_seed(0, repr(changes))) if changes else ""

    def cached(self, key: Hashable, compute: Callable[[], Values]) -> Values:
        """Compute a value once, since many clients may share a file."""
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]

    @cached_property
    def labels(self) -> NDArray[Any]:
        """Return the labels as they are written, with "" for a missing one."""
        rule = LabelRule.parse(self.data.label, self.sheet.names)
        if rule.operator:
            holds, missing = apply_rule(self, rule, "data.label")
            return np.array([*OUTCOMES, ""], dtype=object)[np.where(missing, 2, holds)]
        self.require(rule.column, "data.label")
        listed = set(map(value_key, self.data.classes))
        return self.column(rule.column).texts(normalize_text, MISSING - listed)

    def keep_rows(self, conditions: list[str]) -> None:
        """Drop the rows that fail a condition, before anything is inferred from them."""
        if not conditions:
            return
        sheet, kept = self.sheet, passing_rows(self, conditions)
        if not kept.any():
            raise FedGenError(
                f"No row of {sheet.source} meets data.filter: {', '.join(conditions)}."
            )
        notices = [*sheet.notices, f"data.filter left out {(~kept).sum():,} of {len(kept):,} rows."]
        self.sheet = replace(
            sheet, table=sheet.table.filter(kept), rows=sheet.rows[kept], notices=notices
        )
        self._sections = [(rows[kept], section) for rows, section in self._sections]
        self._values, self._columns_read, self._planned = {}, {}, None

    @cached_property
    def _readers(self) -> dict[str, Callable[[Column], Values]]:
        return {
            "number": self._numbers,
            "log": lambda column: _signed_log(self._numbers(column)),
            "mixed": self._mixed,
            "boolean": Column.booleans,
            "date": Column.dates,
            "category": self._categories,
            "name": lambda column: column.texts(normalize_text, ONLY_BLANKS),
            "hash": Column.hashes,
            "exact": Column.exact_hashes,
            "text": self._texts,
            "list": lambda column: self._convert_units(read_number_lists(column), column.name),
            "vector": lambda column: self._convert_units(read_vectors(column), column.name),
            "tokens": partial(read_token_lists, convert=self._category),
            "image": self._images,
        }

    def _numbers(self, column: Column) -> Values:
        return self._convert_units(column.numbers(), column.name)

    def _category(self, text: str, keep_zeros: bool = False) -> str:
        return value_key(text, self.data.match_case, keep_zeros)

    def _categories(self, column: Column) -> Values:
        keep_zeros = bool(column.parsing and column.parsing.keep_zeros)
        return column.texts(partial(self._category, keep_zeros=keep_zeros))

    def _mixed(self, column: Column) -> Values:
        values = np.empty(len(self.sheet), MIXED)
        values["number"], values["category"] = self._numbers(column), ""
        coded = ~np.isnan(values["number"]) & bool(column.parsing and column.parsing.codes)
        for rows in (column.unreadable_rows, column.sentinel_rows):
            coded |= False if rows is None else rows
        if coded.any():
            values["category"][coded] = self._categories(column)[coded]
        return values

    def _texts(self, column: Column) -> Values:
        # pandas reads None as missing, and a frame must predict as its file does.
        texts = column.texts(normalize_text, MISSING | {"none"} if column.parsing else MISSING)
        if not self.data.text.model:
            return texts
        from fedgen_app.datasets.encoders.pretrained import embed_texts

        return embed_texts(texts, self._encoder(self.data.text.model, column))

    def _images(self, column: Column) -> Values:
        from fedgen_app.datasets.cells.images import read_pixels
        from fedgen_app.datasets.encoders.pretrained import embed_images

        if any(setting_for(column.name, site.recode, None) for _, site in self._sections):
            # A run could otherwise have a real node open any image on its machine.
            raise FedGenError(f"data.recode cannot change the paths in '{column.name}'. Remove it.")
        if model := self.data.image.model:
            return embed_images(column, self._encoder(model, column))
        return read_pixels(column, self.data.image.size)

    def _encoder(self, model: str, column: Column) -> "Encoder":
        from fedgen_app.datasets.encoders.pretrained import Encoder

        return Encoder(model, column.parsing.revision if column.parsing else None, self.device)

    def _convert_units(self, values: Values, name: str) -> Values:
        """Convert the values to the unit that all sites share."""
        for rows, site in self._sections:
            factor, offset = setting_for(name, site.factors, 1), setting_for(name, site.offsets, 0)
            if (factor, offset) == (1, 0):
                continue
            if isinstance(values, Sequences):
                applies = np.repeat(rows, values.lengths)
                changed = np.where(applies, values.values * factor + offset, values.values)
                values = Sequences(changed, values.starts, values.lengths)
            else:
                values = np.where(rows, values.T * factor + offset, values.T).T
        return values

    @cached_property
    def _sections(self) -> list[tuple[NDArray[np.bool_], ReadSettings]]:
        """List the file's own settings, then those of each client within it, each with its rows."""
        sections = [(np.ones(len(self.sheet), dtype=bool), self.reading)]
        for name, site in self.data.sites.items():
            converts = site.factors or site.offsets or site.recode
            if name != self.site and self.data.client and converts:
                rows = self.column(self.data.client).texts(name_key, ONLY_BLANKS) == name_key(name)
                sections += [(rows, site)] if rows.any() else []
        return sections


def _signed_log(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sign(values) * np.log1p(np.abs(values))
