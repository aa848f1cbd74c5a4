"""A real node caches on its disk, since its worker may give way to another at any message.

With its rows encoded here, a message that trains reads no file of the user's and loads no reader.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from fedgen_app.common.arrays import Arrays
from fedgen_app.datasets.cache import cached_file
from fedgen_app.datasets.schema import CompactRows, Schema
from fedgen_app.datasets.table import Sequences

DAYS_KEPT = 2

Encoded = tuple[CompactRows, Arrays]  # the inputs, and the other fields of `Rows` by name


def cached_json(key: list[Any], compute: Callable[[], Any]) -> Any:
    return json.loads(_entry(key, lambda: json.dumps(compute()).encode()).read_bytes())


def cached_rows(key: list[Any], schema: Schema, compute: Callable[[], Encoded]) -> Encoded:
    arrays = load_file(_entry(key, lambda: _to_bytes(*compute())))
    parts = [
        arrays[str(index)]
        if str(index) in arrays
        else Sequences(*(arrays[f"{index}.{name}"] for name in ("values", "starts", "lengths")))
        for index in range(len(schema.features))
    ]
    return CompactRows(schema, parts), {key: arrays[key] for key in arrays if key.isalpha()}


def _entry(key: list[Any], content: Callable[[], bytes]) -> Path:
    def write(file: Path) -> None:
        file.write_bytes(content())

    # Flower installs each version of the app in a folder of its own, so the path tells the version.
    return cached_file("node", repr([__file__, *key]), write, DAYS_KEPT)


def _to_bytes(prepared: CompactRows, by_row: Arrays) -> bytes:
    arrays = dict(by_row)
    for index, part in enumerate(prepared.parts):
        if isinstance(part, Sequences):
            arrays |= {f"{index}.{name}": values for name, values in vars(part).items()}
        else:
            arrays[str(index)] = part
    return save({name: np.ascontiguousarray(values) for name, values in arrays.items()})
