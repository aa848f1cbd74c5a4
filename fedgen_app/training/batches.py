"""Hold a client's encoded rows, and schedule which of them it sees at each step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedgen_app.common.arrays import Indices

NUMBERS_AT_ONCE = 2**22


class Inputs(Protocol):
    """Inputs are a tensor, or an object that encodes the rows that it is indexed by."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> Tensor: ...


class Compact(Protocol):
    """Compact rows are stored in a small form, and expand to inputs when indexed."""

    def __getitem__(self, rows: Indices, /) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class LazyInputs:
    """This replaces a tensor of inputs, and encodes the very same numbers on demand."""

    compact: Compact
    rows: Indices
    device: torch.device

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Indices | slice) -> Tensor:
        rows = self.rows[indices]
        inputs = torch.from_numpy(self.compact[rows.reshape(-1)]).to(self.device)
        return inputs.view(*rows.shape, *inputs.shape[1:])

    def to_tensor(self, shape: tuple[int, ...]) -> Tensor:
        inputs = torch.empty(len(self), *shape, device=self.device)
        rows = max(1, NUMBERS_AT_ONCE // math.prod(shape))
        for start in range(0, len(self), rows):
            inputs[start : start + rows] = self[start : start + rows]
        return inputs


@dataclass(frozen=True)
class Rows:
    """These are encoded rows. The task gives the targets their meaning."""

    inputs: Inputs
    targets: Tensor
    clusters: Indices | None = None  # rows of one cluster, such as a person's, are not independent
    weights: Tensor | None = None  # whose mean over all the sites' training rows is 1
    naive: NDArray[Any] | None = None  # a forecast's baselines
    people: Indices | None = None  # each row's person or case, if some have several

    def __len__(self) -> int:
        return self.targets.shape[0]

    @cached_property
    def own_weights(self) -> Tensor | None:
        """Return the weights with a mean of 1 here. The site's total weighs its reply instead."""
        return None if self.weights is None else self.weights / self.weights.mean().clamp(min=1e-30)


class _Concatenated:
    """This indexes several clients' inputs as one, without copying them."""

    def __init__(self, parts: Sequence[Inputs]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, rows: Indices | slice) -> Tensor:
        indices = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        order = np.argsort(indices, kind="stable")
        by_part = np.split(indices[order], np.searchsorted(indices[order], self._starts[1:-1]))
        pieces = zip(self._parts, by_part, self._starts, strict=False)
        found = [part[own - start] for part, own, start in pieces if len(own)]
        return torch.cat(found)[np.argsort(order)]


def concat_rows(clients: Sequence[Rows]) -> Rows:
    targets = torch.cat([each.targets for each in clients])
    weights = [each.weights for each in clients if each.weights is not None]
    inputs = _Concatenated([each.inputs for each in clients])
    return Rows(inputs, targets, weights=torch.cat(weights) if weights else None)


class Schedule(NamedTuple):
    indices: Indices  # [steps, width]
    sizes: Indices  # [steps]: how many of each step's indices are not padding


class Batch(NamedTuple):
    """A batch is one step of a stack, as `[clients, batch, ...]`. Padding has zero weight."""

    inputs: Tensor
    targets: Tensor
    valid: Tensor  # 1 for a row of data
    row_weights: Tensor  # its own weight times its class's
    loss_weights: Tensor  # that over the number of rows
    offsets: Tensor | None = None  # of each row's dropout masks, for a network that takes them

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return (self.inputs,) if self.offsets is None else (self.inputs, self.offsets)


@dataclass(frozen=True)
class LocalWork:
    """This sets how much a client trains in one round. `steps`, if given, replaces `epochs`."""

    batch_size: int
    epochs: int = 1
    steps: int | None = None

    def step_count(self, rows: int) -> int:
        return self.steps or self.epochs * math.ceil(rows / self.batch_size)

    def padded_width(self, rows: int) -> int:
        """Return the padded batch size. Like the rounding, it depends on this client alone."""
        return min(self.batch_size, 1 << (rows - 1).bit_length())  # the next power of 2

    def schedule(self, rows: int, seed: int) -> Schedule:
        generator, (positions, sizes) = np.random.default_rng(seed), _layout(self, rows)
        epochs = math.ceil(len(sizes) / math.ceil(rows / self.batch_size))
        # Padding repeats the client's own first row, so that a bad value stays with its owner.
        order = np.concatenate([*(generator.permutation(rows) for _ in range(epochs)), [0]])
        return Schedule(order[positions], sizes)


@lru_cache(maxsize=256)
def _layout(work: LocalWork, rows: int) -> Schedule:
    """Return the schedule as positions in consecutive shuffled epochs, with -1 for padding."""
    # Near-equal batches: a tiny last batch would upset BatchNorm and the penalty.
    count = math.ceil(rows / work.batch_size)
    sizes = rows // count + (np.arange(work.step_count(rows)) % count < rows % count)
    within, starts = np.arange(work.padded_width(rows)), np.cumsum(sizes) - sizes
    return Schedule(np.where(within < sizes[:, None], starts[:, None] + within, -1), sizes)


def stacked_batches(
    clients: Sequence[Rows], schedules: list[Schedule], class_weights: Tensor | None, padded: bool
) -> Iterator[Batch]:
    """Yield each step's batch for all the clients that have steps left.

    The longest schedule comes first, so the active clients are always a prefix. Only a stack of
    one client may be unpadded.
    """
    sample, width = clients[0].inputs[:1], schedules[0].indices.shape[1]
    first = 0
    while unfinished := [each for each in schedules if len(each.sizes) > first]:
        # Rows are fetched for a block of steps at once: few calls, and no copy of all the data.
        steps = max(1, NUMBERS_AT_ONCE // (len(unfinished) * width * sample.numel()))
        within = slice(first, first + steps)
        parts = [Schedule(indices[within], sizes[within]) for indices, sizes in unfinished]
        block, sizes = _fetch_block(clients, parts, sample, class_weights)
        by_step = (each.unbind(1) for each in block if each is not None)
        for step_sizes, *tensors in zip(sizes.T, *by_step, strict=True):
            if not (padded and step_sizes[-1]):
                used = np.s_[: np.count_nonzero(step_sizes), : width if padded else step_sizes[0]]
                tensors = [each[used] for each in tensors]
            yield Batch(*tensors)
        first += steps


def _fetch_block(
    clients: Sequence[Rows], schedules: list[Schedule], sample: Tensor, weights: Tensor | None
) -> tuple[Batch, Indices]:
    """Return a batch as `[clients, steps, batch, ...]`, and its sizes. Unused steps are unset."""
    steps, width = schedules[0].indices.shape
    sizes = np.zeros((len(schedules), steps), dtype=np.int64)
    inputs = sample.new_empty(len(schedules), steps * width, *sample.shape[1:])
    targets = clients[0].targets.new_zeros(*inputs.shape[:2], *clients[0].targets.shape[1:])
    given = None if clients[0].weights is None else sample.new_zeros(inputs.shape[:2])
    flat = [each.indices.reshape(-1) for each in schedules]
    # One transfer for all, since each synchronises the device.
    moved = torch.from_numpy(np.concatenate(flat)).to(sample.device)
    by_client = moved.split_with_sizes(list(map(len, flat))), inputs.unbind(), targets.unbind()
    for index, (indices, own_inputs, own_targets) in enumerate(zip(*by_client, strict=True)):
        client, count = clients[index], len(flat[index])
        sizes[index, : count // width] = schedules[index].sizes
        if count < steps * width:
            own_inputs, own_targets = own_inputs[:count], own_targets[:count]
        torch.index_select(client.targets, 0, indices, out=own_targets)
        if given is not None and client.own_weights is not None:
            given[index, :count] = client.own_weights[indices]
        if isinstance(client.inputs, Tensor):
            torch.index_select(client.inputs, 0, indices, out=own_inputs)
        else:
            own_inputs.copy_(client.inputs[flat[index]])
    inputs, targets = (torch.unflatten(each, 1, (steps, width)) for each in (inputs, targets))
    valid = torch.from_numpy(np.arange(width) < sizes[..., None]).to(sample)
    row_weights = valid if weights is None else valid * weights[targets]
    row_weights = row_weights if given is None else row_weights * given.view_as(valid)
    loss_weights = row_weights / valid.sum(2, keepdim=True)
    return Batch(inputs, targets, valid, row_weights, loss_weights), sizes
