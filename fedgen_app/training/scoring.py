"""Apply a model to rows, without training it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Array
from fedgen_app.models.state import ModelState, load_state
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import NUMBERS_AT_ONCE, Inputs, Rows
from fedgen_app.training.layers import StackedFn
from fedgen_app.training.masks import input_gates

MAX_CHUNK_ROWS = 1024
# A product of very few rows rounds differently, so this many are added to every pool.
FILLER_ROWS = 16


@dataclass(frozen=True)
class PoolOutputs:
    """These are several clients' outputs, concatenated. `starts` gives each one's first row."""

    logits: Array
    targets: Array
    starts: list[int]
    weights: Array | None = None

    def by_client(self) -> Iterator[tuple[Array, Array]]:
        for start, end in pairwise([*self.starts, len(self.targets)]):
            yield self.logits[start:end], self.targets[start:end]

    def means(self, task: Task) -> Iterator[tuple[int, float, float]]:
        """Yield each client's rows, mean loss and mean score. An unknown target has no loss."""
        losses = task.loss(torch.from_numpy(self.logits), torch.from_numpy(self.targets)).numpy()
        scores = task.row_scores(self.logits, self.targets, None)
        by_row = np.array([losses, task.is_known(self.targets), scores], np.float64)
        rows = total = np.diff(self.starts, append=len(self.targets))
        if self.weights is not None:
            by_row, total = (
                by_row * self.weights,
                np.add.reduceat(self.weights, self.starts, dtype=float),
            )
        loss, known, score = np.add.reduceat(by_row, self.starts, axis=1)
        means = (rows, loss / np.where(known, known, 1), score / np.where(total, total, 1))
        return zip(*(each.tolist() for each in means), strict=True)


@dataclass(frozen=True)
class Scorer:
    network: Callable[[Tensor], Tensor]
    feature_of: Tensor
    masks: Tensor | None
    calibration: Array | None = None

    @classmethod
    def of(cls, network: nn.Module, feature_of: Tensor, state: ModelState) -> Self:
        """Load `state` into `network`. The scorer is valid until another state is loaded there."""
        load_state(network, state)
        return cls(network.eval(), feature_of, _masks_of(state, feature_of), state.calibration)

    @classmethod
    def of_stack(cls, forward: StackedFn, feature_of: Tensor, states: Sequence[ModelState]) -> Self:
        """Return a scorer with logits `[rows, states, classes]`, under the first state's masks."""
        by_name = {name: [each.weights[name] for each in states] for name in states[0].weights}
        stacks = {name: torch.from_numpy(np.array(each)) for name, each in by_name.items()}

        def network(inputs: Tensor) -> Tensor:
            weights = {name: each.to(inputs) for name, each in stacks.items()}
            return forward(weights, inputs.expand(len(states), *inputs.shape)).transpose(0, 1)

        return cls(network, feature_of, _masks_of(states[0], feature_of), states[0].calibration)

    def logits(self, inputs: Inputs) -> Tensor:
        rows = chunk_size(inputs[:1])
        # A copy, as a network may change its input in place.
        chunks = (inputs[start : start + rows].clone() for start in range(0, len(inputs), rows))
        return torch.cat([self._forward(chunk) for chunk in chunks])

    def score(self, clients: Sequence[Rows], pooled: bool) -> Iterator[PoolOutputs]:
        """Yield the clients' outputs in order. Only rows treated independently may be `pooled`."""
        if not clients:
            return
        sample = clients[0].inputs[:1]
        capacity = chunk_size(sample) - FILLER_ROWS if pooled else 0
        for pool in _pools(clients, capacity):
            *starts, rows = accumulate(map(len, pool), initial=0)
            if rows > capacity:
                logits = self.logits(pool[0].inputs)
            else:
                filler = sample.new_zeros(FILLER_ROWS, *sample.shape[1:])
                logits = self._forward(torch.cat([*(each.inputs[:] for each in pool), filler]))
            targets = torch.cat([each.targets for each in pool])
            given = [each.weights for each in pool if each.weights is not None]
            weights = torch.cat(given).cpu().numpy() if given else None
            yield PoolOutputs(logits[:rows].cpu().numpy(), targets.cpu().numpy(), starts, weights)

    def gated(self, inputs: Tensor) -> Tensor:
        return inputs if self._gates is None else inputs * self._gates

    @cached_property
    def _gates(self) -> Tensor | None:
        return None if self.masks is None else input_gates(self.masks, self.feature_of, 2)[0]

    def _forward(self, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            logits = self.network(self.gated(inputs))
        is_plain = self.calibration is None
        return logits if is_plain else calibrate(logits, logits.new_tensor(self.calibration))


def calibrate(outputs: Tensor, calibration: Tensor) -> Tensor:
    """Scale and shift the outputs. Any further shifts become columns of their own."""
    scale, shift = calibration
    return nn.functional.pad(outputs, (0, len(shift) - outputs.shape[-1])) * scale + shift


def stratified_means(scores: Array, strata: Array) -> list[float]:
    """Average each column of `[rows, models]`, with every stratum counted alike."""
    groups = [scores[strata == each] for each in np.unique(strata)]
    total: Any = sum(group.sum(axis=0) / len(group) for group in groups)
    return (total / len(groups)).tolist()


def _masks_of(state: ModelState, feature_of: Tensor) -> Tensor | None:
    masks = state.masks
    return None if masks is None else torch.tensor(masks, device=feature_of.device)[None]


def chunk_size(row: Tensor) -> int:
    return max(1, min(MAX_CHUNK_ROWS, NUMBERS_AT_ONCE // row.numel()))


def _pools(clients: Sequence[Rows], capacity: int) -> list[list[Rows]]:
    """Group consecutive clients. One with more rows than `capacity` gets a pool to itself."""
    pools: list[list[Rows]] = []
    remaining = 0
    for client in clients:
        if len(client) > remaining:
            pools.append([])
            remaining = capacity
        pools[-1].append(client)
        remaining -= len(client)
    return pools
