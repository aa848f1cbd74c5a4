"""Hash a site's rows in several ways, so that a later run knows them though the files changed."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from pydantic import BaseModel

from fedgen_app.common.arrays import factorize
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.memo import memoise_last
from fedgen_app.common.normalize import column_key, name_key
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.linking.links import row_contents
from fedgen_app.datasets.memory_maps import empty_array
from fedgen_app.datasets.overlap import (
    Hashes,
    count_distinct,
    hash_floats,
    hash_texts,
    mix_bits,
    number_repeats,
)
from fedgen_app.datasets.plan import Plan, PlannedColumn
from fedgen_app.datasets.rows.examples import NUMERIC
from fedgen_app.datasets.rows.label_values import read_labels
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import MAX_BLOCK_CELLS, MIXED, Values

MIN_DISTINCT = 0.95  # of a site's rows, for equal values to mean the same row
READINGS_HASHED = 8  # in a row, since a single reading often comes again
PARTS = 3  # of the features. A key without one part outlasts a change to any one column.


class Recipe(BaseModel):
    """This says by which columns a site's rows were hashed."""

    features: list[PlannedColumn]
    conversions: dict[str, str]  # of those features whose cells the settings change
    identifiers: list[str]
    # The part that each key of the contents leaves out, or `PARTS` for none.
    contents: list[int] = [*range(PARTS + 1)]

    @property
    def text(self) -> str:
        return _as_json(self.features, self.conversions, self.identifiers, *self.contents)


@dataclass(frozen=True)
class RowKeys:
    """Each array has a key for every row of a site's files, or 0."""

    contents: dict[int, Hashes]  # of the features, by the part that is left out
    numbered: Hashes | None  # of the features and the label, with equal rows numbered
    identifiers: list[Hashes]

    @classmethod
    def to_record(cls, timeline: Timeline, plan: Plan) -> tuple[Recipe, "RowKeys"]:
        """Return the keys that tell these rows apart, and the recipe that finds them again."""
        recipe = _full_recipe(plan, timeline.data, _header(timeline.records))
        keys = cls.of(timeline, plan, recipe)
        kept = [part for part, each in keys.contents.items() if distinct(each) >= MIN_DISTINCT]
        recipe = recipe.model_copy(update={"contents": kept[:PARTS]})
        contents = {part: keys.contents[part] for part in recipe.contents}
        return recipe, cls(contents, keys.numbered, keys.identifiers)

    @classmethod
    def of(cls, timeline: Timeline, plan: Plan, recipe: Recipe) -> "RowKeys":
        """Leave out the keys whose columns the files lack, or that are now read otherwise."""
        records, data = timeline.records, timeline.data
        names = [name for name in recipe.identifiers if _has(records, name)]
        ids = [_salted(records.read(name, "hash"), name) for name in names]
        parts, lost = empty_array((PARTS + 1, len(records)), np.uint64), set()
        parts[:] = 0
        numbers, salts, by_part, rest = _plain_numbers(recipe, _header(records))
        others: Iterable[int] = range(len(recipe.features))
        if 0 < len(numbers) * len(records) <= MAX_BLOCK_CELLS:
            with suppress(FedGenError):
                block = mix_bits(_hash_numbers(records.read_block(numbers)) ^ salts)
                for part, rows in enumerate(by_part):
                    block[rows].sum(axis=0, out=parts[part])
                others = rest
        for index in others:
            column = recipe.features[index]
            is_alike = _conversions(records, column.name) == recipe.conversions.get(column.name, "")
            if is_alike and (hashes := _column_hashes(records, column)) is not None:
                parts[index % PARTS] += mix_bits(hashes ^ _salt(column.name))
            else:
                lost.add(index % PARTS)
        total = parts.sum(axis=0)
        kept = [part for part in recipe.contents if lost <= {part}]
        for part in kept:  # in place, as a large site's keys are most of its memory
            parts[part] = _in_context(total - parts[part], timeline)
        contents = {part: parts[part] for part in kept}
        if lost or data.case:
            return cls(contents, None, ids)
        repeated = _in_context(total, timeline)
        if not data.window.length:
            repeated = mix_bits(repeated + _hashes(read_labels(records, plan)))
        return cls(contents, mix_bits(repeated + number_repeats(repeated)), ids)

    @property
    def kinds(self) -> list[Hashes]:
        numbered = [] if self.numbered is None else [self.numbered]
        return [*self.contents.values(), *numbered, *self.identifiers]


def distinct(hashes: Hashes) -> float:
    """Return the share of the hashes that repeat no other."""
    return count_distinct(hashes) / len(hashes)


@memoise_last
def _full_recipe(plan: Plan, data: DataSettings, header: dict[str, str]) -> Recipe:
    read = (each for each in plan.columns if each.type not in ("elapsed", "clock"))
    features = [e for e in read if column_key(e.name) in header and e.name not in plan.counters]
    people = dict.fromkeys([*data.group[-1:], *data.case[-1:], *plan.identifiers])
    return Recipe(
        features=features,
        conversions={e.name: how for e in features if (how := header[column_key(e.name)])},
        identifiers=[name for name in people if column_key(name) in header],
    )


@memoise_last
def _plain_numbers(
    recipe: Recipe, header: dict[str, str]
) -> tuple[list[PlannedColumn], Hashes, list[slice], list[int]]:
    """Return the numbers that are read as the recipe has them, with their salts and parts.

    The indices of the other features come last.
    """
    found = {
        index: each
        for index, each in sorted(enumerate(recipe.features), key=lambda e: e[0] % PARTS)
        if each.type in NUMERIC
        and header.get(column_key(each.name)) == recipe.conversions.get(each.name, "")
    }
    salts = np.array([_salt(each.name) for each in found.values()], np.uint64)
    ends = np.searchsorted([index % PARTS for index in found], range(PARTS + 1))
    rest = [index for index in range(len(recipe.features)) if index not in found]
    return [*found.values()], salts[:, None], list(starmap(slice, pairwise(ends))), rest


@memoise_last
def _as_json(features: Any, conversions: Any, identifiers: Any, *contents: int) -> str:
    fields = {"conversions": conversions, "identifiers": identifiers, "contents": contents}
    return json.dumps({"features": [each.model_dump() for each in features], **fields})


def _in_context(hashes: Hashes, timeline: Timeline) -> Hashes:
    """Add an event's case, or a reading's predecessors, as single ones are often alike."""
    data = timeline.data
    if data.case:
        hashes = hashes + timeline.records.read(data.case[-1], "hash")
    elif data.window.length:
        ordered, hashes = hashes[timeline.order], np.zeros_like(hashes)
        for lag in range(READINGS_HASHED):
            hashes[timeline.order] += np.roll(ordered, lag) * np.uint64(2 * lag + 1)
    return mix_bits(hashes)


def _has(records: Records, name: str) -> bool:
    return any(file.has(name) for file in records.files)


def _header(records: Records) -> dict[str, str]:
    """Map each column's key to its conversions. Clients of the same files share the result."""

    def build() -> dict[str, str]:
        names = {key: name for file in records.files for key, name in file.sheet.names.items()}
        return {key: _conversions(records, name) for key, name in names.items()}

    sources = (file.sheet.source for file in records.files)
    header: dict[str, str] = records.files[0].cached(("header", *sources), build)
    return header


def _conversions(records: Records, name: str) -> str:
    return "".join(sorted({file.conversions(name) for file in records.files}))


def _salt(text: str) -> np.uint64:
    return np.uint64(derive_seed(0, name_key(text)))


def _salted(hashes: Hashes, name: str) -> Hashes:
    return mix_bits(hashes ^ _salt(name)) * (hashes != 0)


def _column_hashes(records: Records, column: PlannedColumn) -> Hashes | None:
    if not _has(records, column.name):
        return None
    # An encoder's numbers differ between devices, and a cell's text does not.
    is_text = column.type in ("text", "image")
    if is_text and all(file.column(column.name).has_single_values for file in records.files):
        return records.read(column.name, "hash")
    try:
        return _hashes(records.read(column.name, column.type, None, column.parsing))
    except FedGenError:
        return None


def _hashes(values: Values) -> Any:
    if not isinstance(values, np.ndarray) or (values.ndim > 1 and values.shape[1] > 2):
        return hash_texts([*row_contents(values)])
    if values.ndim > 1:  # a quantity, or a duration and its event
        return sum(mix_bits(_hashes(each)) for each in values.T)
    if values.dtype == MIXED:
        return _hashes(values["number"]) + _hashes(values["category"])
    if values.dtype == object:
        distinct, codes = factorize(values)
        return hash_texts([*distinct])[codes]
    return _hash_numbers(values)


def _hash_numbers(values: Values) -> Hashes:
    """Hash in single precision, since programs that save a file differ in the later digits."""
    with np.errstate(over="ignore"):
        return hash_floats(values.astype(np.float32).astype(np.float64))
