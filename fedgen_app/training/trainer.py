"""The one local training loop. It trains a stack: parameters carry a leading client axis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from torch import Tensor, nn

from fedgen_app.models.inputs import input_weight_name
from fedgen_app.models.state import ModelState, buffers_kept, weights_of
from fedgen_app.training.batches import LocalWork, Rows, stacked_batches
from fedgen_app.training.devices import seeded_torch
from fedgen_app.training.masks import MaskRule, MaskUpdater, apply_masks
from fedgen_app.training.objectives import Step, Term, cross_entropy
from fedgen_app.training.optimizers import OPTIMIZERS
from fedgen_app.training.stack import BatchedStack, LoneStack, Stack, can_stack

# A megabyte of weights per stack, so that working memory does not grow with the client count.
STACK_PARAMETERS = 2**18


@dataclass(frozen=True)
class Recipe:
    """The parts of local training. `terms` are added to the cross-entropy."""

    work: LocalWork
    optimizer: str
    learning_rate: float
    terms: Sequence[Term] = ()
    mask_rule: MaskRule | None = None
    class_weights: Sequence[float] | None = None


@dataclass(frozen=True)
class Learner:
    """A client in one round. Its seed fixes its batches and any dropout."""

    rows: Rows
    seed: int
    state: ModelState | None = None  # its own, to go on from in place of the shared one


@dataclass(frozen=True)
class Trained:
    state: ModelState
    loss: float  # mean cross-entropy over the client's steps


class Trainer:
    """Trains clients from a shared state. A client's result does not depend on its company.

    `feature_of` gives each input's feature, and lies on the same device as the network and rows.
    """

    def __init__(self, network: nn.Module, feature_of: Tensor) -> None:
        self.network = network
        self.feature_of = feature_of
        parameters = sum(weight.numel() for weight in weights_of(network).values())
        self.batched = can_stack(network)
        self.stack_size = max(1, STACK_PARAMETERS // parameters) if self.batched else 1

    def train(
        self, start: ModelState, learners: Sequence[Learner], recipe: Recipe
    ) -> list[Trained]:
        """Each learner's result, in the order given."""
        results: dict[int, Trained] = {}
        for indices in self._stacks([len(learner.rows) for learner in learners], recipe.work):
            group = [learners[index] for index in indices]
            # A network that draws random numbers is never stacked, so the first seed is its own.
            with seeded_torch(group[0].seed, self.feature_of.device), buffers_kept(self.network):
                results.update(zip(indices, self._train_stack(start, group, recipe), strict=True))
        return [results[index] for index in range(len(learners))]

    def _stacks(self, sizes: list[int], work: LocalWork) -> Iterator[list[int]]:
        """Who trains with whom: largest first, and only clients whose batches are equally wide."""
        largest_first = sorted(range(len(sizes)), key=lambda index: -sizes[index])
        for _, alike in groupby(largest_first, key=lambda index: work.padded_width(sizes[index])):
            while indices := list(islice(alike, self.stack_size)):
                yield indices

    def _train_stack(
        self, start: ModelState, group: list[Learner], recipe: Recipe
    ) -> list[Trained]:
        stack = (BatchedStack if self.batched else LoneStack)(self.network, start, len(group))
        for client, learner in enumerate(group):
            if learner.state:
                stack.resume(client, learner.state)
        optimizer = OPTIMIZERS[recipe.optimizer](stack.weights, recipe.learning_rate)
        schedules = [recipe.work.batches(len(learner.rows), learner.seed) for learner in group]
        step_counts = [len(schedule) for schedule in schedules]
        updater = self._mask_updater(stack, recipe.mask_rule, step_counts)
        loss_sums = stack.weights.new_zeros(len(group))
        width = recipe.work.padded_width(len(group[0].rows)) if self.batched else None
        by_class = recipe.class_weights and stack.weights.new_tensor(recipe.class_weights)
        batches = stacked_batches([learner.rows for learner in group], schedules, width)

        for inputs, labels, real in batches:
            active = len(real)
            if stack.masks is not None:
                inputs = apply_masks(inputs, stack.masks[:active], self.feature_of)
            logits, weights = stack.forward(inputs)
            emphasis = real * by_class[labels] if isinstance(by_class, Tensor) else real
            step = Step(logits, labels, real, emphasis, weights, stack.named, stack.received)
            loss = cross_entropy(step)
            objective = sum((term(step) for term in recipe.terms), start=loss)
            optimizer.step(stack.gradient(objective.sum(), weights))
            loss_sums[:active] += loss.detach()
            if updater is not None:
                updater.update(active)

        losses = loss_sums / loss_sums.new_tensor(step_counts)
        return list(map(Trained, stack.states(), losses.tolist()))

    def _mask_updater(
        self, stack: Stack, rule: MaskRule | None, step_counts: list[int]
    ) -> MaskUpdater | None:
        if rule is None or stack.masks is None:
            return None
        watched = stack.named(stack.weights)[input_weight_name(self.network, len(self.feature_of))]
        return MaskUpdater(rule, stack.masks, self.feature_of, watched, step_counts)
