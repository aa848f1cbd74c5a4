"""Run the one local training loop, on a stack whose parameters have a leading client axis."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.seeds import derive_seed
from fedgen_app.models.inputs import input_weight_name
from fedgen_app.models.state import ModelState, preserve_buffers, weights_of
from fedgen_app.models.wide_deep import OFFSETS, WideDeep
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import LocalWork, Rows, Schedule, stacked_batches
from fedgen_app.training.devices import keep_freed_memory, seeded_torch, stack_capacity
from fedgen_app.training.fused import FusedStack
from fedgen_app.training.masks import MaskRule, MaskUpdater, input_gates
from fedgen_app.training.objectives import Term
from fedgen_app.training.optimizers import OPTIMIZERS, RMSprop
from fedgen_app.training.stack import BatchedStack, SingleStack, Stack
from fedgen_app.training.stacking import Stacking, count_inputs

STACKS: dict[str, type[Stack]] = {"fused": FusedStack, "batched": BatchedStack, "lone": SingleStack}


@dataclass(frozen=True)
class TrainConfig:
    """This configures local training. `terms` are added to the task's loss."""

    task: Task
    work: LocalWork
    optimizer: str
    learning_rate: float
    terms: Sequence[Term] = ()
    mask_rule: MaskRule | None = None
    class_weights: Sequence[float] | None = None
    weight_decay: float = 0  # decoupled, as in AdamW


@dataclass(frozen=True)
class ClientJob:
    """A job is one client's round. Its seed fixes its batches and any dropout."""

    rows: Rows
    seed: int
    state: ModelState | None = None  # if given, it starts from this and not the global model
    start: ModelState | None = None  # its global model, if that is not the shared one
    squares: Arrays | None = None  # the shared mean squared gradient, for RMSprop
    weight_decay: float | None = None  # in place of the config's


@dataclass(frozen=True)
class TrainResult:
    state: ModelState
    loss: float  # the task's loss, averaged over the client's steps
    squares: Arrays | None = None  # RMSprop's mean squared gradient


class Trainer:
    """A trainer trains clients from a shared state. No client's result depends on the others.

    `feature_of` gives each input's feature, and lies on the same device as the network and rows.
    """

    def __init__(
        self, network: nn.Module, feature_of: Tensor, stacking: Stacking, gpu_share: float = 1
    ) -> None:
        self.network, self.feature_of = network, feature_of
        self.stacking, self.gpu_share = stacking, gpu_share
        keep_freed_memory()

    def train(
        self, start: ModelState, jobs: Sequence[ClientJob], config: TrainConfig
    ) -> Iterator[tuple[int, TrainResult]]:
        """Yield each job's index and result, stack by stack, so that not all need be held."""
        stack = STACKS[self.stacking](self.network, config.task)
        jobs = [job if job.start else replace(job, start=start) for job in jobs]
        for indices in self._stacks(jobs, config.work):
            group = [jobs[index] for index in indices]
            # A network that draws random numbers is never stacked, so the first seed is its own.
            with (
                seeded_torch(group[0].seed, self.feature_of.device),
                preserve_buffers(self.network),
                torch.inference_mode() if self.stacking == "fused" else nullcontext(),
            ):
                results = self._train_stack(stack, group, config)
            yield from zip(indices, results, strict=True)

    def stack_size(self, row: Tensor, batch_size: int) -> int:
        if self.stacking == "lone":
            return 1
        numbers = sum(weight.numel() for weight in weights_of(self.network).values())
        numbers += batch_size * count_inputs(self.network, row)
        return max(1, stack_capacity(row.device, self.gpu_share) // numbers)

    def _stacks(self, jobs: Sequence[ClientJob], work: LocalWork) -> Iterator[list[int]]:
        """Yield each stack's job indices: largest first, and with equal padded batch sizes."""
        groups: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index in sorted(range(len(jobs)), key=lambda index: -len(jobs[index].rows)):
            job = jobs[index]
            buffers = cast(ModelState, job.state or job.start).buffers
            shared = id(buffers) if buffers and self.stacking == "batched" else 0
            groups[work.padded_width(len(job.rows)), shared, bool(job.squares)].append(index)
        for (width, *_), indices in groups.items():
            count = math.ceil(len(indices) / self.stack_size(jobs[0].rows.inputs[:1], width))
            yield from map(np.ndarray.tolist, np.array_split(indices, count))

    def _train_stack(
        self, stack: Stack, group: list[ClientJob], config: TrainConfig
    ) -> list[TrainResult]:
        starts = [cast(ModelState, job.start) for job in group]
        stack.fill(starts, [job.state or start for job, start in zip(group, starts, strict=True)])
        optimizer = OPTIMIZERS[config.optimizer](stack.weights, config.learning_rate)
        if isinstance(optimizer, RMSprop) and group[0].squares:
            optimizer.start_from(stack.flatten([job.squares or {} for job in group]))
        schedules = [config.work.schedule(len(job.rows), job.seed) for job in group]
        step_counts = [len(schedule.sizes) for schedule in schedules]
        feature_of, offsets, updater = self.feature_of, None, None
        if isinstance(self.network, WideDeep):
            feature_of = feature_of[self.network.basis.sources]
            offsets = _dropout_offsets(group, schedules).to(feature_of.device)
        if (rule := config.mask_rule) and stack.masks is not None:
            weights = stack.named(stack.weights)[input_weight_name(self.network, len(feature_of))]
            updater = MaskUpdater(rule, stack.masks, feature_of, weights, step_counts)
        decays = [job.weight_decay or config.weight_decay for job in group]
        kept = (1 - config.learning_rate * stack.weights.new_tensor(decays)[:, None]).clamp(min=0)
        loss_sums = stack.weights.new_zeros(len(group))
        class_weights = loss_sums.new_tensor(config.class_weights) if config.class_weights else None
        clients, padded = [job.rows for job in group], self.stacking != "lone"
        seeds = [job.seed for job in group]
        terms = [term.for_clients(seeds, stack.weights.device) for term in config.terms]
        gates = None

        for step, batch in enumerate(stacked_batches(clients, schedules, class_weights, padded)):
            active, width = batch.valid.shape
            if offsets is not None:
                batch = batch._replace(offsets=offsets[step, :active, :width])
            if stack.masks is not None:
                if gates is None or updater is not None:
                    gates = input_gates(stack.masks, self.feature_of, batch.inputs.ndim)
                batch = batch._replace(inputs=batch.inputs * gates[:active])
            loss, gradient = stack.differentiate(batch, terms)
            if any(decays):
                stack.weights[:active].mul_(kept[:active])
            optimizer.step(gradient)
            loss_sums[:active].add_(loss)
            if updater is not None:
                updater.update(active)

        losses = loss_sums / loss_sums.new_tensor(step_counts)
        squares: Sequence[Arrays | None] = [None] * len(group)
        if isinstance(optimizer, RMSprop):
            squares = stack.unflatten(optimizer.mean_squares(step_counts))
        return list(map(TrainResult, stack.states(), losses.tolist(), squares))


def _dropout_offsets(jobs: Sequence[ClientJob], schedules: Sequence[Schedule]) -> Tensor:
    """Draw `[steps, clients, batch]` offsets, each client's from its own seed."""
    steps, width = schedules[0].indices.shape
    offsets = np.zeros((steps, len(jobs), width), dtype=np.int64)
    for own, job, (indices, _) in zip(offsets.swapaxes(0, 1), jobs, schedules, strict=True):
        generator = np.random.default_rng(derive_seed(job.seed, "dropout"))
        own[: len(indices)] = generator.integers(OFFSETS, size=indices.shape)
    return torch.from_numpy(offsets)
