"""The terms of a local objective. Each maps a step to one loss per client, and they add up."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Step:
    """One optimiser step of a stack. Every tensor but `received` leads with the client axis."""

    logits: Tensor  # [clients, batch, classes]
    labels: Tensor  # [clients, batch]
    real: Tensor  # [clients, batch]: 1 for a row, 0 for padding
    emphasis: Tensor  # [clients, batch]: a row's class weight, and 0 for padding
    weights: Tensor  # [clients, parameters]
    by_name: Callable[[Tensor], dict[str, Tensor]]  # splits `weights` as the network does
    received: Tensor  # [parameters]: the global weights that the round began with


Term = Callable[[Step], Tensor]


def cross_entropy(step: Step) -> Tensor:
    log_likelihood = step.logits.log_softmax(dim=2).gather(2, step.labels[..., None])
    return -_row_mean(log_likelihood.squeeze(2), step)


@dataclass(frozen=True)
class Proximal:
    """FedProx's `mu / 2 * |w - w_global|^2`."""

    mu: float

    def __call__(self, step: Step) -> Tensor:
        return self.mu / 2 * (step.weights - step.received).square().sum(dim=1)


@dataclass(frozen=True)
class L1:
    """`strength * |w|_1`, over every parameter or `only` the named one."""

    strength: float
    only: str | None = None

    def __call__(self, step: Step) -> Tensor:
        weights = step.weights if self.only is None else step.by_name(step.weights)[self.only]
        return self.strength * weights.abs().flatten(1).sum(dim=1)


@dataclass(frozen=True)
class InvariancePenalty:
    """FedGen's penalty, read as IRMv1 (Arjovsky et al. 2019).

    It is the squared slope of the loss in a scale `s` on the logits `z`, at `s = 1`. A row's slope
    is `sum_c softmax(z)_c * z_c - z_label`, so no second backward pass is needed. The square is
    estimated without bias as the product of the mean slopes of the even and the odd rows.
    """

    strength: float

    def __call__(self, step: Step) -> Tensor:
        expected = (step.logits.softmax(dim=2) * step.logits).sum(dim=2)
        slopes = expected - step.logits.gather(2, step.labels[..., None]).squeeze(2)
        even = _row_mean(slopes, step, slice(0, None, 2))
        odd = _row_mean(slopes, step, slice(1, None, 2))
        return self.strength * even * odd


def _row_mean(values: Tensor, step: Step, rows: slice = slice(None)) -> Tensor:
    total = (values[:, rows] * step.emphasis[:, rows]).sum(dim=1)
    return total / torch.clamp(step.real[:, rows].sum(dim=1), min=1)
