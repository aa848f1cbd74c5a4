"""A local objective is a sum of terms, each of which maps a step to one loss per client.

Those here also have hand-written gradients, for the fused stack.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedgen_app.tasks.base import Task


@dataclass(frozen=True)
class Step:
    """A step holds a stack's tensors. Each leads with the client axis."""

    task: Task
    logits: Tensor  # [clients, batch, outputs]
    targets: Tensor  # [clients, batch, ...]
    valid: Tensor  # [clients, batch]: 1 for a row, 0 for padding
    row_weights: Tensor  # [clients, batch]: a row's class weight, and 0 for padding
    weights: Tensor  # [clients, parameters]
    by_name: Callable[[Tensor], dict[str, Tensor]]  # splits `weights` as the network does
    global_weights: Tensor  # [clients or 1, parameters]: those that the round began with

    def losses_and_slopes(self) -> tuple[Tensor, Tensor]:
        """Return each row's loss, and its derivatives by the outputs."""
        outputs, targets = self.logits.flatten(0, 1)[:, None], self.targets.flatten(0, 1)
        losses, slopes = self.task.loss_and_slope(outputs, targets)
        return losses.reshape(self.valid.shape), slopes.reshape(self.logits.shape)


class Term(ABC):
    @abstractmethod
    def __call__(self, step: Step) -> Tensor: ...

    def for_clients(self, seeds: Sequence[int], device: torch.device) -> "Term":
        """Return the term for one stack. Any random draws must come from each client's seed."""
        return self

    def add_to_logits(  # noqa: B027
        self, step: Step, probabilities: Tensor, is_label: Tensor, gradient: Tensor
    ) -> None:
        """Add the gradient by the logits. All three tensors are `[clients, classes, batch]`."""

    def add_to_outputs(self, step: Step, slopes: Tensor, gradient: Tensor) -> None:  # noqa: B027
        """Do the same for a task without classes, given the slopes of its loss."""

    def add_to_weights(self, step: Step, gradient: Tensor) -> None:  # noqa: B027
        """Add the part of the gradient that does not pass through the logits."""


def mean_loss(step: Step) -> Tensor:
    """Return each client's weighted mean of the task's loss."""
    by_row = step.task.loss(step.logits.flatten(0, 1), step.targets.flatten(0, 1))
    return row_mean(by_row.view_as(step.valid), step)


@dataclass(frozen=True)
class Proximal(Term):
    """FedProx adds `mu / 2 * |w - w_global|^2`."""

    mu: float

    def __call__(self, step: Step) -> Tensor:
        return self.mu / 2 * (step.weights - step.global_weights).square().sum(dim=1)

    def add_to_weights(self, step: Step, gradient: Tensor) -> None:
        gradient.add_(step.weights - step.global_weights, alpha=self.mu)


@dataclass(frozen=True)
class L1(Term):
    """This adds `strength * |w|_1`, over every parameter or `only` the named one."""

    strength: float
    only: str | None = None

    def __call__(self, step: Step) -> Tensor:
        return self.strength * self._part(step, step.weights).abs().flatten(1).sum(dim=1)

    def add_to_weights(self, step: Step, gradient: Tensor) -> None:
        self._part(step, gradient).add_(self._part(step, step.weights).sign(), alpha=self.strength)

    def _part(self, step: Step, flat: Tensor) -> Tensor:
        return flat if self.only is None else step.by_name(flat)[self.only]


@dataclass(frozen=True)
class InvariancePenalty(Term):
    """This is FedGen's penalty, read as IRMv1 (Arjovsky et al. 2019).

    It is the squared slope of the loss in a scale `s` on the logits `z`, at `s = 1`. A row's slope
    is `z` times the loss's derivative, so no second backward pass is needed. The square is
    estimated without bias as the product of the mean slopes of the even and the odd rows.
    """

    strength: float

    def __call__(self, step: Step) -> Tensor:
        slopes = (step.losses_and_slopes()[1] * step.logits).sum(dim=2)
        even, odd = (row_mean(slopes, step, half) for half in HALVES)
        return self.strength * even * odd

    def add_to_logits(
        self, step: Step, probabilities: Tensor, is_label: Tensor, gradient: Tensor
    ) -> None:
        """A row's slope has the derivative `softmax(z) * (1 + z - expected) - onehot(label)`."""
        logits = step.logits.mT
        expected = (probabilities * logits).sum(dim=1, keepdim=True)
        slopes = expected[:, 0] - (logits * is_label).sum(dim=1)
        derivative = probabilities * (1 + logits - expected) - is_label.to(logits)
        gradient += self._by_slope(step, slopes) * derivative

    def add_to_outputs(self, step: Step, slopes: Tensor, gradient: Tensor) -> None:
        outputs = step.logits.flatten(0, 1)
        bends = step.task.hessian(outputs, step.targets.flatten(0, 1)) @ outputs[..., None]
        derivative = slopes + bends.view_as(slopes)
        gradient += self._by_slope(step, (slopes * step.logits).sum(dim=2)) * derivative.mT

    def _by_slope(self, step: Step, slopes: Tensor) -> Tensor:
        """Return the penalty's derivative by each row's slope."""
        scales = step.row_weights.clone()
        for half, other in (HALVES, HALVES[::-1]):
            scale = self.strength * row_mean(slopes, step, other) / _row_count(step, half)
            scales[:, half] *= scale[:, None]
        return scales[:, None]


HALVES = slice(0, None, 2), slice(1, None, 2)


def row_mean(values: Tensor, step: Step, rows: slice = slice(None)) -> Tensor:
    return (values[:, rows] * step.row_weights[:, rows]).sum(dim=1) / _row_count(step, rows)


def _row_count(step: Step, rows: slice) -> Tensor:
    return torch.clamp(step.valid[:, rows].sum(dim=1), min=1)
