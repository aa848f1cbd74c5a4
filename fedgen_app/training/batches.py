"""Which rows each client sees at each step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Rows:
    """Encoded rows. A label of -1 is a class that the model does not know."""

    inputs: Tensor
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
) -> Iterator[tuple[Rows, Tensor]]:
    """Each step's rows as `[clients, batch, ...]`, and which of them are real rather than padding.

    The longest schedule comes first, so the clients still at work are always a prefix of the stack.
    A lone client may do without a `width`, and then gets no padding.
    """
    inputs = _joined([client.inputs for client in clients])
    labels = _joined([client.labels for client in clients])
    starts = np.cumsum([0, *map(len, clients)])
    widest = width or len(schedules[0][0])
    # Padding repeats the client's own first row, so that a bad value stays with its owner.
    table = np.tile(starts[None, :-1, None], (len(schedules[0]), 1, widest))
    sizes = np.zeros(table.shape[:2], dtype=np.int64)
    for client, schedule in enumerate(schedules):
        for step, batch in enumerate(schedule):
            table[step, client, : len(batch)] += batch
            sizes[step, client] = len(batch)

    picks = torch.from_numpy(table).to(inputs.device)
    real = torch.from_numpy(np.arange(widest) < sizes[..., None]).to(inputs.device, inputs.dtype)
    for step, step_sizes in enumerate(sizes):
        used = np.s_[step, : np.count_nonzero(step_sizes), : width or step_sizes[0]]
        yield Rows(inputs[picks[used]], labels[picks[used]]), real[used]


def _joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)
