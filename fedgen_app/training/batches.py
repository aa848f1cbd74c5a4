"""Which rows each client sees at each step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]

NUMBERS_AT_ONCE = 2**22


class Inputs(Protocol):
    """A tensor, or something that makes the rows that it is asked for."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> Tensor: ...


@dataclass(frozen=True)
class Rows:
    """Encoded rows. A label of -1 is a class that the model does not know."""

    inputs: Inputs
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class LocalWork:
    """A client's work in one round. `steps`, when given, replaces `epochs`."""

    batch_size: int
    epochs: int = 1
    steps: int | None = None

    def step_count(self, rows: int) -> int:
        return self.steps or self.epochs * math.ceil(rows / self.batch_size)

    def padded_width(self, rows: int) -> int:
        """Rows per batch in a stack. It depends on the client alone, and so does its rounding."""
        return min(self.batch_size, 1 << (rows - 1).bit_length())

    def batches(self, rows: int, seed: int) -> list[Indices]:
        return list(islice(self._endless_batches(rows, seed), self.step_count(rows)))

    def _endless_batches(self, rows: int, seed: int) -> Iterator[Indices]:
        generator = np.random.default_rng(seed)
        while True:
            # Near-equal batches: a tiny last batch would upset BatchNorm and the penalty.
            yield from np.array_split(
                generator.permutation(rows), math.ceil(rows / self.batch_size)
            )


def stacked_batches(
    clients: Sequence[Rows], schedules: Sequence[list[Indices]], width: int | None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Each step's inputs and labels as `[clients, batch, ...]`, and which rows are not padding.

    The longest schedule comes first, so the clients still at work are always a prefix of the stack.
    A lone client may do without a `width`, and then gets no padding.
    """
    widest = width or len(schedules[0][0])
    # Padding repeats the client's own first row, so that a bad value stays with its owner.
    table = np.zeros((len(schedules[0]), len(clients), widest), dtype=np.int64)
    sizes = np.zeros(table.shape[:2], dtype=np.int64)
    for client, schedule in enumerate(schedules):
        for step, batch in enumerate(schedule):
            table[step, client, : len(batch)] = batch
            sizes[step, client] = len(batch)

    # Rows are fetched for a block of steps at once: few calls, and no copy of all the data.
    steps = max(1, NUMBERS_AT_ONCE // (table[0].size * clients[0].inputs[:1].numel()))
    for first in range(0, len(table), steps):
        block = np.s_[first : first + steps, : np.count_nonzero(sizes[first])]
        picks = list(zip(clients, table[block].swapaxes(0, 1), strict=False))
        inputs = torch.stack([client.inputs[rows] for client, rows in picks], dim=1)
        labels = torch.stack([client.labels[rows] for client, rows in picks], dim=1)
        real = torch.from_numpy(np.arange(widest) < sizes[block][..., None]).to(inputs)
        for step, step_sizes in enumerate(sizes[block]):
            used = np.s_[step, : np.count_nonzero(step_sizes), : width or step_sizes[0]]
            yield inputs[used], labels[used], real[used]
