"""A site records which split each row was in, so that no later run tests on a row that trained.

The record holds hashes of the rows, and stays in the site's cache. The server learns only its name,
which is a hash of the whole record.
"""

import hashlib
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from fedgen_app.common.arrays import Indices
from fedgen_app.datasets.cache import cache_folder, write_private
from fedgen_app.datasets.overlap import Hashes
from fedgen_app.datasets.rows.row_keys import Recipe, RowKeys

NEW = 3  # in place of a split's index, for a row that no record has


@dataclass(frozen=True)
class SplitRecord:
    recipes: list[Recipe]
    keys: Hashes  # ascending
    splits: Any

    @classmethod
    def of(cls, recipe: Recipe, keys: RowKeys, splits: Indices) -> "SplitRecord":
        """Record the rows whose split is given. The others have `NEW`."""
        kinds, kept = keys.kinds, [(e != 0) & (splits < NEW) for e in keys.kinds]
        if not kinds:
            return cls.joined([])
        found = np.concatenate([each[own] for each, own in zip(kinds, kept, strict=True)])
        return cls([recipe], *_earliest(found, np.concatenate([splits[own] for own in kept])))

    @classmethod
    def joined(cls, parts: Iterable["SplitRecord"]) -> "SplitRecord":
        """Keep the earliest split of each key, which is training if it ever trained."""
        if len(parts := list(parts)) == 1:
            return parts[0]
        parts = [cls([], np.empty(0, np.uint64), np.empty(0, np.int8)), *parts]
        keys = np.concatenate([each.keys for each in parts])
        splits = np.concatenate([each.splits for each in parts])
        recipes = {each.text: each for part in parts for each in part.recipes}
        return cls([*recipes.values()], *_earliest(keys, splits))

    def find(self, keys: Iterable[Hashes], rows: int) -> Indices:
        """Return each row's earliest recorded split."""
        found = np.full(rows, NEW)
        for each in keys if len(self.keys) else ():
            at = self.keys.searchsorted(each).clip(max=len(self.keys) - 1)
            found = np.minimum(found, np.where(self.keys[at] == each, self.splits[at], NEW))
        return found

    def write(self) -> str:
        """Return the record's name, or nothing if the cache cannot be written."""
        recipes = _compressed(*(each.text for each in self.recipes))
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
        with suppress(OSError, SafetensorError, zlib.error):
            arrays = load_file(_file(name))
            text = zlib.decompress(arrays["recipes"].tobytes())
            recipes = map(Recipe.model_validate, json.loads(text))
            return cls([*recipes], arrays["keys"], arrays["splits"])
        return None


def _earliest(keys: Hashes, splits: Any) -> tuple[Hashes, Any]:
    """Return the distinct keys with each one's least split. This sorts `keys` in place."""
    splits = splits.astype(np.int8)[keys.argsort()]
    keys.sort()
    if not (repeats := keys[1:] == keys[:-1]).any():
        return keys, splits
    firsts = np.flatnonzero(np.append(True, ~repeats))
    return keys[firsts], np.minimum.reduceat(splits, firsts)


@lru_cache(maxsize=1)
def _compressed(*recipes: str) -> bytes:
    """Compress the recipes, which would otherwise be most of a small site's record."""
    return zlib.compress(f"[{', '.join(recipes)}]".encode())


def _file(name: str) -> Path:
    return cache_folder() / f"splits/{name}.safetensors"
