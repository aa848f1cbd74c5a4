"""Encoded rows stay on the device while there is room, and are otherwise expanded as needed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.table import Split
from fedgen_app.node.disk_cache import Encoded
from fedgen_app.training.batches import LazyInputs, Rows

Encoder = Callable[[str, Split], Encoded]  # it takes a client's name


class EncodedRows:
    def __init__(self, schema: Schema, encode: Encoder, device: torch.device, room: int) -> None:
        self._shape, self._task = schema.row_shape, schema.task
        self._encode, self._device = encode, device
        self._room = room  # in float32 values
        self._rows: dict[tuple[str, Split], Rows] = {}

    def of(self, client: str, split: Split) -> Rows:
        if (client, split) not in self._rows:
            self._rows[client, split] = self._load(client, split)
        return self._rows[client, split]

    def _load(self, client: str, split: Split) -> Rows:
        prepared, by_row = self._encode(client, split)
        # A class that the model lacks cannot be learnt, but must still count against it.
        rows = np.flatnonzero(self._task.is_known(by_row["targets"]) | (split != "train"))
        if not len(rows):
            raise FedGenError(f"it has no {split} rows of a known class")
        inputs = LazyInputs(prepared, rows, self._device)
        needed = len(rows) * math.prod(self._shape)
        if self._device.type == "cpu" and needed <= self._room:
            needed = max(needed - prepared.nbytes // 4, 0)  # the compact form is freed
        fields: dict[str, Any] = {name: each[rows] for name, each in by_row.items()}
        for name in fields.keys() & {"targets", "weights"}:
            fields[name] = torch.from_numpy(fields[name]).to(self._device)
        if needed > self._room:
            return Rows(inputs, **fields)
        self._room -= needed
        return Rows(inputs.to_tensor(self._shape), **fields)
