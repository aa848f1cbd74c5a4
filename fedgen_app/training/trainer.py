"""The one local training loop. It trains a stack: parameters carry a leading client axis."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.errors import FedGenError
from fedgen_app.models.inputs import input_weight_name
from fedgen_app.models.state import ModelState, buffers_kept, weights_of
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import LocalWork, Rows, stacked_batches
from fedgen_app.training.devices import keep_freed_memory, room_for_stack, seeded_torch
from fedgen_app.training.fused import FusedStack
from fedgen_app.training.masks import MaskRule, MaskUpdater, apply_masks
from fedgen_app.training.objectives import Term
from fedgen_app.training.stack import BatchedStack, SingleStack, Stack
from fedgen_app.training.stacking import Stacking, numbers_read

STACKS: dict[Stacking, type[Stack]] = {
    "fused": FusedStack,
    "batched": BatchedStack,
    "lone": SingleStack,
}


@dataclass(frozen=True)
class TrainConfig:
    """The parts of local training. `terms` are added to the task's loss."""

    task: Task
    work: LocalWork
    optimizer: str
    learning_rate: float
    terms: Sequence[Term] = ()
    mask_rule: MaskRule | None = None
    class_weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not self.task.has_classes and any(term.needs_classes for term in self.terms):
            raise FedGenError("this strategy's loss terms are for classification; choose another")


@dataclass(frozen=True)
class ClientJob:
    """A client in one round. Its seed fixes its batches and any dropout."""

    rows: Rows
    seed: int
    state: ModelState | None = None  # its own, to go on from in place of the shared one


@dataclass(frozen=True)
class TrainResult:
    state: ModelState
    loss: float  # mean task's loss over the client's steps


class Trainer:
    """Trains clients from a shared state. A client's result does not depend on its company.

    `feature_of` gives each input's feature, and lies on the same device as the network and rows.
    """

    def __init__(
        self, network: nn.Module, feature_of: Tensor, stacking: Stacking, gpu_share: float = 1
    ) -> None:
        self.network = network
        self.feature_of = feature_of
        self.stacking = stacking
        self.gpu_share = gpu_share
        keep_freed_memory()

    def train(
        self, start: ModelState, jobs: Sequence[ClientJob], train_config: TrainConfig
    ) -> Iterator[tuple[int, TrainResult]]:
        """Each learner's place and result, stack by stack, so that they need not all be held."""
        stack = STACKS[self.stacking](self.network, start, train_config.task)
        for places in self._stacks(jobs, train_config.work):
            group = [jobs[place] for place in places]
            # A network that draws random numbers is never stacked, so the first seed is its own.
            with (
                seeded_torch(group[0].seed, self.feature_of.device),
                buffers_kept(self.network),
                torch.inference_mode() if self.stacking == "fused" else nullcontext(),
            ):
                results = self._train_stack(stack, group, train_config)
            yield from zip(places, results, strict=True)

    def stack_size(self, row: Tensor, batch_size: int) -> int:
        if self.stacking == "lone":
            return 1
        numbers = sum(weight.numel() for weight in weights_of(self.network).values())
        numbers += batch_size * numbers_read(self.network, row)
        return max(1, room_for_stack(row.device, self.gpu_share) // numbers)

    def _stacks(self, jobs: Sequence[ClientJob], work: LocalWork) -> Iterator[list[int]]:
        """Who trains with whom: largest first, and only clients whose batches are equally wide."""
        sizes = [len(job.rows) for job in jobs]
        largest_first = sorted(range(len(sizes)), key=lambda place: -sizes[place])
        for width, alike in groupby(largest_first, lambda place: work.padded_width(sizes[place])):
            places, most = list(alike), self.stack_size(jobs[0].rows.inputs[:1], width)
            yield from map(np.ndarray.tolist, np.array_split(places, math.ceil(len(places) / most)))

    def _train_stack(
        self, stack: Stack, group: list[ClientJob], train_config: TrainConfig
    ) -> list[TrainResult]:
        stack.fill([job.state for job in group])
        optimizer = stack.optimizers[train_config.optimizer](
            stack.weights, train_config.learning_rate
        )
        schedules = [train_config.work.schedule(len(job.rows), job.seed) for job in group]
        step_counts = [len(schedule.sizes) for schedule in schedules]
        updater = self._mask_updater(stack, train_config.mask_rule, step_counts)
        loss_sums = stack.weights.new_zeros(len(group))
        by_class = (
            stack.weights.new_tensor(train_config.class_weights)
            if train_config.class_weights
            else None
        )
        clients, padded = [job.rows for job in group], self.stacking != "lone"
        seeds = [job.seed for job in group]
        terms = [term.for_clients(seeds, stack.weights.device) for term in train_config.terms]

        for batch in stacked_batches(clients, schedules, by_class, padded):
            active = batch.inputs.shape[0]
            if stack.masks is not None:
                gated = apply_masks(batch.inputs, stack.masks[:active], self.feature_of)
                batch = batch._replace(inputs=gated)
            loss, gradient = stack.differentiate(batch, terms)
            optimizer.step(gradient)
            loss_sums[:active].add_(loss)
            if updater is not None:
                updater.update(active)

        losses = loss_sums / loss_sums.new_tensor(step_counts)
        return list(map(TrainResult, stack.states(), losses.tolist()))

    def _mask_updater(
        self, stack: Stack, rule: MaskRule | None, step_counts: list[int]
    ) -> MaskUpdater | None:
        if rule is None or stack.masks is None:
            return None
        watched = stack.named(stack.weights)[input_weight_name(self.network, len(self.feature_of))]
        return MaskUpdater(rule, stack.masks, self.feature_of, watched, step_counts)
