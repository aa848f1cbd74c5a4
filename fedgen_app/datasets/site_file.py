"""One file's columns as values, with its site's settings applied. Each is worked out once."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.config.data import EVERY_COLUMN, DataSettings, Reading
from fedgen_app.datasets.cells.column import Column
from fedgen_app.datasets.cells.lists import read_number_lists, read_token_lists
from fedgen_app.datasets.files.sheet import Request, Sheet
from fedgen_app.datasets.labels import COMPARISONS, OUTCOMES, LabelRule
from fedgen_app.datasets.plan import role_columns
from fedgen_app.datasets.table import Sequences, Values
from fedgen_app.errors import PrivateError, suggest
from fedgen_app.spelling import (
    MISSING,
    TRUTHS,
    column_key,
    is_boolean_pair,
    name_key,
    tidy,
    value_key,
)

ONLY_BLANKS = frozenset({""})  # NA may be North America


def request_for(
    data: DataSettings, site: str | None, features: list[str], verbatim: list[str]
) -> Request:
    label = LabelRule.parse(data.label)
    roles = role_columns(data)
    names = [name for role in roles if role != "time" for name in roles[role]]
    verbatim = verbatim + [name for name, kind in data.types.items() if kind == "category"]
    return Request(
        data.reading_at(site),
        label.column,
        expected=[data.label, *names, *data.time, *features],
        verbatim=[*names, *verbatim, *([] if label.operator else [label.column])],
    )


class SiteFile:
    """`site` is its name under `data.sites`, if it has one."""

    def __init__(self, sheet: Sheet, data: DataSettings, site: str | None) -> None:
        self.sheet = sheet
        self.data = data
        self._site = site
        self._reading = data.reading_at(site)
        self._values: dict[Hashable, Values] = {}

    @classmethod
    def opened(
        cls, read: Callable[[str, Request], Sheet], source: str, data: DataSettings, site: str
    ) -> "SiteFile":
        return cls(read(source, request_for(data, site, [], [])), data, site)

    def has(self, name: str) -> bool:
        return column_key(name) in self.sheet.names

    def column(self, name: str) -> Column:
        return Column(self.sheet, name, self._reading)

    def require(self, name: str, setting: str) -> None:
        if not self.has(name):
            # Without a header, the names on offer are some row's values.
            problem = f"{self.sheet.source} has no column '{name}' ({setting})."
            advice = "If the file has no header, set data.columns."
            choices = suggest(name, self.sheet.names.values())
            raise PrivateError(f"{problem} {choices} {advice}", f"{problem} {advice}")

    def check_settings(self) -> None:
        """A misspelt name in its site's section would otherwise do nothing, in silence."""
        own = self.data.sites.get(self._site or "", Reading())
        for old, new in own.rename.items():
            if not self.has(new):
                self.require(old, f"data.sites.{self._site}.rename")
        for _, site in self._sites_here:
            for name in (*site.factors, *site.offsets, *(site.missing.keys() - {EVERY_COLUMN})):
                self.require(name, "data.sites; give its name after any rename")

    def read(self, name: str, kind: str) -> Values:
        """`kind` is a column type, or `name` for a column that names clients, groups or cases."""
        return self.once((name, kind), lambda: self._readers[kind](self.column(name)))

    def once(self, key: Hashable, work: Callable[[], Values]) -> Values:
        """Many clients may share a file."""
        if key not in self._values:
            self._values[key] = work()
        return self._values[key]

    @cached_property
    def labels(self) -> NDArray[Any]:
        """As they are spelt, or "" for none."""
        rule = LabelRule.parse(self.data.label, self.sheet.names)
        rule.check()
        self.require(rule.column, "data.label")
        if not rule.operator:
            listed = set(map(value_key, self.data.classes))
            return self.column(rule.column).words(tidy, MISSING - listed)
        operand: str | float
        if rule.bound is None:
            values, operand = self.read(rule.column, "category"), self._category(rule.operand)
            missing, spellings = values == "", set(values) - {""}
            if (
                operand in TRUTHS
                and spellings <= TRUTHS.keys()
                and is_boolean_pair({*spellings, operand})
            ):
                values, operand = self.read(rule.column, "boolean"), TRUTHS[operand]
        else:
            values, operand = self.read(rule.column, "number"), rule.bound
            missing = np.isnan(values)
        holds = COMPARISONS[rule.operator](values, operand)
        return np.array([*OUTCOMES, ""], dtype=object)[np.where(missing, 2, holds)]

    @cached_property
    def _readers(self) -> dict[str, Callable[[Column], Values]]:
        return {
            "number": lambda column: self._converted(column.numbers(), column.name),
            "log": lambda column: _signed_log(self.read(column.name, "number")),
            "boolean": Column.booleans,
            "date": Column.dates,
            "category": lambda column: column.words(self._category),
            "name": lambda column: column.words(tidy, ONLY_BLANKS),
            "text": self._texts,
            "list": lambda column: self._converted(read_number_lists(column), column.name),
            "tokens": partial(read_token_lists, form=self._category),
            "image": self._images,
        }

    def _category(self, text: str) -> str:
        return value_key(text, self.data.match_case)

    def _texts(self, column: Column) -> Values:
        texts = column.words(tidy)
        if not self.data.text.model:
            return texts
        from fedgen_app.datasets.pretrained import Encoder, embed_texts

        return embed_texts(texts, Encoder(self.data.text.model))

    def _images(self, column: Column) -> Values:
        from fedgen_app.datasets.cells.images import read_pixels
        from fedgen_app.datasets.pretrained import Encoder, embed_images

        image = self.data.image
        if not image.model:
            return read_pixels(column, image.size)
        return embed_images(column, Encoder(image.model))

    def _converted(self, values: Values, name: str) -> Values:
        """In the unit that all sites share."""
        for rows, site in self._sites_here:
            factor, offset = (
                next((each[key] for key in each if column_key(key) == column_key(name)), neutral)
                for each, neutral in ((site.factors, 1.0), (site.offsets, 0.0))
            )
            if (factor, offset) == (1, 0):
                continue
            if isinstance(values, Sequences):
                changed = np.where(
                    np.repeat(rows, values.lengths), values.values * factor + offset, values.values
                )
                values = Sequences(changed, values.starts, values.lengths)
            else:
                values = np.where(rows, values * factor + offset, values)
        return values

    @cached_property
    def _sites_here(self) -> list[tuple[NDArray[np.bool_], Reading]]:
        """Each section of `data.sites` that applies to this file, after the rows it is for."""
        found = []
        for name, site in self.data.sites.items():
            rows = np.full(len(self.sheet), name == self._site)
            if name != self._site and self.data.client and (site.factors or site.offsets):
                rows = self.column(self.data.client).words(name_key, ONLY_BLANKS) == name_key(name)
            if rows.any():
                found.append((rows, site))
        return found


def _signed_log(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sign(values) * np.log1p(np.abs(values))
