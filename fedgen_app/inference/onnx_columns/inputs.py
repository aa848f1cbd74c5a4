"""Decide which columns a graph takes and as what, or refuse those that it cannot read."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from fedgen_app.common.errors import FedGenError
from fedgen_app.common.formatting import join_limited
from fedgen_app.common.normalize import as_number, column_key, setting_for
from fedgen_app.config.data import EVERY_COLUMN, DataSettings, ReadSettings
from fedgen_app.datasets.columns.parsing import AS_WRITTEN, Parsing
from fedgen_app.datasets.features.base import Feature
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import Numeric
from fedgen_app.datasets.files.sheet import ReadRequest
from fedgen_app.datasets.plan import PlannedColumn
from fedgen_app.inference.onnx_columns.unhashing import Others
from fedgen_app.results.saved_model import SavedModel

NAMES_SHOWN = 6
UNSUPPORTED = {"text": "free text", "image": "images", "list": "series", "tokens": "lists of words"}


@dataclass(frozen=True)
class Section:
    """A section's conversions apply to the rows that name its `client`, or to all rows."""

    settings: ReadSettings
    client: str | None = None


@dataclass(frozen=True)
class RawColumn:
    """A raw column is one input of the graph, with all that decides how its cells are read."""

    name: str  # as the user's file has it
    feature: Feature
    type: str
    parsing: Parsing
    sections: list[Section]  # the file's own comes first
    match_case: bool
    names_client: bool
    others: list[str] | None  # if a category is unnamed, the values that are known not to be it

    @property
    def reading(self) -> ReadSettings:
        return self.sections[0].settings

    @cached_property
    def is_string(self) -> bool:
        """Tell whether its cells may hold anything but a plain number."""
        if self.type not in ("number", "log"):
            return self.type != "vector"
        old = (value for each in self.sections for value in self.recoding(each))
        has_words = any(value and as_number(value) is None for value in old)
        return has_words or bool(self.parsing.unit) or self.names_client

    @property
    def markers(self) -> list[str]:
        own = setting_for(self.feature.name, self.reading.missing, list[str]())
        return [*self.reading.missing.get(EVERY_COLUMN, []), *own]

    @property
    def number(self) -> Numeric:
        number = self.feature.number if isinstance(self.feature, Mixed) else self.feature
        assert isinstance(number, Numeric)
        return number

    @property
    def has_sentinels(self) -> bool:
        are_real = setting_for(self.feature.name, self.reading.missing, None) == []
        return (self.parsing.finds_sentinels or self.parsing.by_cell) and not are_real

    @property
    def fills_down(self) -> bool:
        return column_key(self.feature.name) in map(column_key, self.reading.fill_down)

    def recoding(self, section: Section) -> dict[str, str | None]:
        return setting_for(self.feature.name, section.settings.recode, {})

    def conversion(self, section: Section) -> tuple[float, float]:
        """Return the factor and the offset."""
        name, settings = self.feature.name, section.settings
        return setting_for(name, settings.factors, 1.0), setting_for(name, settings.offsets, 0.0)


@dataclass(frozen=True)
class RawInputs:
    columns: list[RawColumn]
    client_column: str | None  # if the rows of some clients are converted

    @property
    def names(self) -> list[str]:
        names = [each.name for each in self.columns]
        return list(dict.fromkeys(filter(None, [*names, self.client_column])))


def plan_inputs(model: SavedModel, client: str | None, known_others: Others) -> RawInputs:
    data, schema = model.reading, model.schema
    leaks = model.without_leaks.features if model.without_leaks else []
    closed = {name for name, gate in model.gates.items() if not gate} - {*model.reweighted, *leaks}
    own = Section(data.reading_at(client))
    by_row = data.client if not client else None
    others = [Section(each, name) for name, each in data.sites.items() if by_row]
    planned = {each.name: each for each in schema.plan.columns}
    columns = []
    for feature in schema.features:
        # A masked series or image still gives the network's input its shape.
        if feature.name in closed and len(schema.row_shape) == 1:
            continue
        plan = planned.get(feature.name) or PlannedColumn(name=feature.name, type="category")
        sections = [own, *(each for each in others if _converts(each.settings, feature.name))]
        column = RawColumn(
            name=_name_at(client, feature.name, data, own.settings),
            feature=feature,
            type=plan.type,
            parsing=plan.parsing or AS_WRITTEN,
            sections=sections,
            match_case=data.match_case,
            names_client=bool(others) and column_key(feature.name) == column_key(by_row or ""),
            others=known_others.get(feature.name),
        )
        columns.append(column)
    _refuse_unsupported(columns, data)
    if not any(len(each.sections) > 1 for each in columns):
        return RawInputs(columns, None)
    return RawInputs(columns, next((each.name for each in columns if each.names_client), by_row))


def _converts(site: ReadSettings, name: str) -> bool:
    return column_key(name) in map(column_key, [*site.recode, *site.factors, *site.offsets])


def _name_at(client: str | None, name: str, data: DataSettings, reading: ReadSettings) -> str:
    """Return the name that a client's files have for a feature."""
    own, request = data.sites.get(client or "", ReadSettings()), ReadRequest(reading)
    candidates = [*own.rename, name, *reading.rename]
    return next((e for e in candidates if column_key(request.renamed(e)) == column_key(name)), name)


def _refuse_unsupported(columns: list[RawColumn], data: DataSettings) -> None:
    found = defaultdict(list)
    for column in columns:
        if content := _unsupported_content(column, data):
            found[content].append(repr(column.name))
    if not columns:
        raise FedGenError("Every feature is masked, so --raw-columns has no column to take.")
    if found:
        listed = (f"{join_limited(names, NAMES_SHOWN)} ({what})" for what, names in found.items())
        retrain = ", or add those columns to data.ignore and train again"
        can_do_without = data.noun == "row" and sum(map(len, found.values())) < len(columns)
        raise FedGenError(
            f"--raw-columns cannot encode {'; '.join(listed)} in ONNX, so nothing was written. "
            "Export without it and take the inputs from Model.encode"
            f"{retrain if can_do_without else ''}."
        )

    hashed = [
        repr(e.name) for e in columns if isinstance(e.feature, Category) and e.feature.is_hashed
    ]
    if hashed:
        raise FedGenError(
            f"Under privacy.epsilon the model has only hashes of the values of "
            f"{join_limited(hashed, NAMES_SHOWN)}. Give --rows FILE, with rows that spell them out."
        )


def _unsupported_content(column: RawColumn, data: DataSettings) -> str | None:
    if data.noun != "row":
        return "windows of readings" if data.window.length else "the events of a case"
    if column.type in UNSUPPORTED:
        return UNSUPPORTED[column.type]
    if column.type == "date" and column.reading.time_zone:
        return "dates in a time zone"
    return None
