"""A site records which split each row was in, so that no later run tests on a row that trained.

The record holds hashes of the rows, and stays in the site's cache. The server learns only its name,
which is a hash of the whole record.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from fedgen_app.common.arrays import factorize
from fedgen_app.common.errors import FedGenError
from fedgen_app.common.normalize import name_key
from fedgen_app.common.seeds import derive_seed
from fedgen_app.datasets.cache import cache_folder, write_private
from fedgen_app.datasets.linking.links import row_contents
from fedgen_app.datasets.overlap import Hashes, hash_floats, hash_texts, mix_bits, number_repeats
from fedgen_app.datasets.plan import Plan, PlannedColumn
from fedgen_app.datasets.rows.label_values import read_labels
from fedgen_app.datasets.rows.records import Records
from fedgen_app.datasets.rows.timeline import Timeline
from fedgen_app.datasets.table import MIXED, Indices, Values

NEW = 3  # in place of a split's index, for a row that no record has
MIN_DISTINCT = 0.95  # of a site's rows, for equal values to mean the same row
READINGS_HASHED = 8  # in a row, since a single reading often comes again


class Recipe(BaseModel):
    """This names the columns by which rows are recognised."""

    features: list[PlannedColumn]
    identifiers: list[str]

    @classmethod
    def of(cls, timeline: Timeline, plan: Plan) -> "Recipe":
        data, files = timeline.data, timeline.records.files

        def has(name: str) -> bool:
            return any(file.has(name) for file in files)

        read = (each for each in plan.columns if each.type not in ("elapsed", "clock"))
        people = [*data.group[-1:], *data.case[-1:], *plan.identifiers]
        return cls(
            features=[each for each in read if has(each.name) and each.name not in plan.counters],
            identifiers=[*filter(has, dict.fromkeys(people))],
        )


@dataclass(frozen=True)
class RowKeys:
    """Each array has a key for every row of a site's files, or 0."""

    contents: Hashes | None  # of the features, if those tell the rows apart
    numbered: Hashes | None  # of the features and the label, with equal rows numbered
    identifiers: list[Hashes]

    @classmethod
    def of(cls, timeline: Timeline, plan: Plan, recipe: Recipe) -> "RowKeys":
        """Leave out the keys whose columns the files lack."""
        records, data = timeline.records, timeline.data
        names = (name for name in recipe.identifiers if any(f.has(name) for f in records.files))
        ids = [_salted(records.read(name, "hash"), _salt(name)) for name in names]
        if (contents := _contents(records, recipe.features)) is None:
            return cls(None, None, ids)
        if data.case:  # the events of different cases are often alike
            return cls(mix_bits(contents + records.read(data.case[-1], "hash")), None, ids)
        labels = np.uint64(0)
        if data.window.length:
            ordered = contents[timeline.order]
            lagged = (
                np.roll(ordered, lag) * np.uint64(2 * lag + 1) for lag in range(READINGS_HASHED)
            )
            contents[timeline.order] = mix_bits(sum(lagged, np.zeros_like(ordered)))
        else:
            labels = _hashes(read_labels(records, plan))
        repeated = mix_bits(contents + labels)
        are_distinct = len(np.unique(contents)) >= MIN_DISTINCT * len(contents)
        return cls(
            contents if are_distinct else None, mix_bits(repeated + number_repeats(repeated)), ids
        )

    @property
    def kinds(self) -> list[Hashes]:
        return [
            each for each in (self.contents, self.numbered, *self.identifiers) if each is not None
        ]


@dataclass(frozen=True)
class SplitRecord:
    recipes: list[Recipe]
    keys: Hashes  # ascending
    splits: Any

    @classmethod
    def of(cls, recipe: Recipe, keys: RowKeys, splits: Indices) -> "SplitRecord":
        """Record the rows whose split is given. The others have `NEW`."""
        parts = [
            cls([recipe], e[kept], splits[kept])
            for e in keys.kinds
            for kept in [(e != 0) & (splits < NEW)]
        ]
        return cls.joined(parts)

    @classmethod
    def joined(cls, parts: Iterable["SplitRecord"]) -> "SplitRecord":
        """Keep the earliest split of each key, which is training if it ever trained."""
        parts = [cls([], np.empty(0, np.uint64), np.empty(0, np.int8)), *parts]
        keys = np.concatenate([each.keys for each in parts])
        splits = np.concatenate([each.splits for each in parts], dtype=np.int8, casting="unsafe")
        order = np.lexsort((splits, keys))
        order = order[np.diff(keys[order], prepend=np.uint64(0)) != 0]
        recipes = {each.model_dump_json(): each for part in parts for each in part.recipes}
        return cls([*recipes.values()], keys[order], splits[order])

    def find(self, keys: Iterable[Hashes], rows: int) -> Indices:
        """Return each row's earliest recorded split."""
        found = np.full(rows, NEW)
        for each in keys if len(self.keys) else ():
            at = self.keys.searchsorted(each).clip(max=len(self.keys) - 1)
            found = np.minimum(found, np.where(self.keys[at] == each, self.splits[at], NEW))
        return found

    def write(self) -> str:
        """Return the record's name, or nothing if the cache cannot be written."""
        recipes = json.dumps([each.model_dump() for each in self.recipes]).encode()
        arrays = {"keys": self.keys, "splits": self.splits}
        content = save(arrays | {"recipes": np.frombuffer(recipes, np.uint8)})
        name = hashlib.sha256(content).hexdigest()[:32]
        with suppress(OSError):
            write_private(_file(name), content)
            return name
        return ""

    @classmethod
    def read(cls, name: str) -> "SplitRecord | None":
        """Return None for a record that this machine does not have."""
        with suppress(OSError, SafetensorError):
            arrays = load_file(_file(name))
            recipes = map(Recipe.model_validate, json.loads(arrays["recipes"].tobytes()))
            return cls([*recipes], arrays["keys"], arrays["splits"])
        return None


def _file(name: str) -> Path:
    return cache_folder() / "splits" / f"{name}.safetensors"


def _salt(text: str) -> np.uint64:
    return np.uint64(derive_seed(0, text))


def _salted(hashes: Hashes, salt: np.uint64) -> Hashes:
    return mix_bits(hashes ^ salt) * (hashes != 0)


def _contents(records: Records, features: list[PlannedColumn]) -> Hashes | None:
    total = np.zeros(len(records), np.uint64)
    for column in features:
        if not any(file.has(column.name) for file in records.files):
            return None
        # An encoder's numbers differ between devices, and a cell's text does not.
        is_text = column.type in ("text", "image") and all(
            file.column(column.name).has_single_values for file in records.files
        )
        try:
            values = records.read(
                column.name, "hash" if is_text else column.type, None, column.parsing
            )
        except FedGenError:
            return None
        total += mix_bits((values if is_text else _hashes(values)) ^ _salt(name_key(column.name)))
    return total


def _hashes(values: Values) -> Any:
    if not isinstance(values, np.ndarray) or values.ndim > 1:
        return hash_texts([*row_contents(values)])
    if values.dtype == MIXED:
        return _hashes(values["number"]) + _hashes(values["category"])
    if values.dtype == object:
        distinct, codes = factorize(values)
        return hash_texts([*distinct])[codes]
    return hash_floats(_significant(values))


def _significant(values: Values) -> Values:
    """Round to 12 digits or so, since programs that save a file differ in the last ones."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 2.0**38), exponent)
