"""A client's encoded rows, and which of them it sees at each step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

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


class Compact(Protocol):
    """Rows in a small form, which gives them as inputs when asked."""

    def __getitem__(self, rows: Indices, /) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class OnDemand:
    """Stands in for a tensor of inputs, and gives the very same numbers."""

    compact: Compact
    rows: Indices
    device: torch.device

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, picks: Indices | slice) -> Tensor:
        rows = self.rows[picks]
        inputs = torch.from_numpy(self.compact[rows.reshape(-1)]).to(self.device)
        return inputs.view(*rows.shape, *inputs.shape[1:])

    def whole(self, shape: tuple[int, ...]) -> Tensor:
        inputs = torch.empty(len(self), *shape, device=self.device)
        rows = max(1, NUMBERS_AT_ONCE // math.prod(shape))
        for start in range(0, len(self), rows):
            inputs[start : start + rows] = self[start : start + rows]
        return inputs


@dataclass(frozen=True)
class Rows:
    """Encoded rows. The task gives the targets their meaning."""

    inputs: Inputs
    targets: Tensor

    def __len__(self) -> int:
        return self.targets.shape[0]


class _Joined:
    """Several clients' inputs as one, without a copy of them."""

    def __init__(self, parts: Sequence[Inputs]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, rows: Indices | slice) -> Tensor:
        picks = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        order = np.argsort(picks, kind="stable")
        by_part = np.split(picks[order], np.searchsorted(picks[order], self._starts[1:-1]))
        pieces = zip(self._parts, by_part, self._starts, strict=False)
        found = [part[own - start] for part, own, start in pieces if len(own)]
        return torch.cat(found)[np.argsort(order)]


def joined(clients: Sequence[Rows]) -> Rows:
    targets = torch.cat([each.targets for each in clients])
    return Rows(_Joined([each.inputs for each in clients]), targets)


class Schedule(NamedTuple):
    picks: Indices  # [steps, width]
    sizes: Indices  # [steps]: how many of each step's picks are not padding


class Batch(NamedTuple):
    """One step of a stack. Each is `[clients, batch, ...]`, and the last three are 0 at padding."""

    inputs: Tensor
    targets: Tensor
    real: Tensor  # 1 for a row
    row_weights: Tensor  # its class weight
    shares: Tensor  # that, over the number of rows: its weight in the step's loss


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

    def schedule(self, rows: int, seed: int) -> Schedule:
        generator, (places, sizes) = np.random.default_rng(seed), _layout(self, rows)
        epochs = math.ceil(len(sizes) / math.ceil(rows / self.batch_size))
        # Padding repeats the client's own first row, so that a bad value stays with its owner.
        order = np.concatenate([*(generator.permutation(rows) for _ in range(epochs)), [0]])
        return Schedule(order[places], sizes)


@lru_cache(maxsize=256)
def _layout(work: LocalWork, rows: int) -> Schedule:
    """As places in one shuffled epoch after another, with -1 for padding."""
    # Near-equal batches: a tiny last batch would upset BatchNorm and the penalty.
    count = math.ceil(rows / work.batch_size)
    sizes = rows // count + (np.arange(work.step_count(rows)) % count < rows % count)
    within, starts = np.arange(work.padded_width(rows)), np.cumsum(sizes) - sizes
    return Schedule(np.where(within < sizes[:, None], starts[:, None] + within, -1), sizes)


def stacked_batches(
    clients: Sequence[Rows], schedules: Sequence[Schedule], by_class: Tensor | None, padded: bool
) -> Iterator[Batch]:
    """The longest schedule comes first, so the clients still at work are always a prefix.

    Only a lone client can go without being `padded`.
    """
    sample, width = clients[0].inputs[:1], schedules[0].picks.shape[1]
    first = 0
    while unfinished := [each for each in schedules if len(each.sizes) > first]:
        # Rows are fetched for a block of steps at once: few calls, and no copy of all the data.
        steps = max(1, NUMBERS_AT_ONCE // (len(unfinished) * width * sample.numel()))
        parts = [Schedule(*(part[first : first + steps] for part in each)) for each in unfinished]
        block, sizes = _block(clients, parts, sample, by_class)
        for step_sizes, *tensors in zip(sizes.T, *(each.unbind(1) for each in block), strict=True):
            if not (padded and step_sizes[-1]):
                used = np.s_[: np.count_nonzero(step_sizes), : width if padded else step_sizes[0]]
                tensors = [each[used] for each in tensors]
            yield Batch(*tensors)
        first += steps


def _block(
    clients: Sequence[Rows], schedules: list[Schedule], sample: Tensor, by_class: Tensor | None
) -> tuple[Batch, Indices]:
    """Each tensor is `[clients, steps, batch, ...]`. Steps after a client's last are unset."""
    steps, width = schedules[0].picks.shape
    sizes = np.zeros((len(schedules), steps), dtype=np.int64)
    inputs = sample.new_empty(len(schedules), steps * width, *sample.shape[1:])
    targets = clients[0].targets.new_zeros(
        len(schedules), steps * width, *clients[0].targets.shape[1:]
    )
    flat = [each.picks.reshape(-1) for each in schedules]
    # In one piece, as each transfer to a device makes it wait.
    moved = torch.from_numpy(np.concatenate(flat)).to(sample.device)
    for place, picks in enumerate(moved.split_with_sizes(list(map(len, flat)))):
        client = clients[place]
        sizes[place, : len(schedules[place].sizes)] = schedules[place].sizes
        own = np.s_[place, : len(flat[place])]
        torch.index_select(client.targets, 0, picks, out=targets[own])
        if isinstance(client.inputs, Tensor):
            torch.index_select(client.inputs, 0, picks, out=inputs[own])
        else:
            inputs[own] = client.inputs[flat[place]]
    inputs, targets = (torch.unflatten(each, 1, (steps, width)) for each in (inputs, targets))
    real = torch.from_numpy(np.arange(width) < sizes[..., None]).to(sample)
    row_weights = real if by_class is None else real * by_class[targets]
    return Batch(inputs, targets, real, row_weights, row_weights / real.sum(2, keepdim=True)), sizes
