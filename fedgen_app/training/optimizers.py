"""Optimisers over a stack's flat `[clients, parameters]` weights, fresh each round.

`torch.optim` cannot step only the clients that still have batches left, and building one of its
optimisers imports the compiler, which a deployed node would pay for with every message.
"""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor


class Optimizer(Protocol):
    def step(self, gradient: Tensor) -> None:
        """Update the first `len(gradient)` clients."""


class SGD:
    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        self.weights = weights
        self.learning_rate = learning_rate

    def step(self, gradient: Tensor) -> None:
        self.weights[: len(gradient)].sub_(gradient, alpha=self.learning_rate)


class Adam:
    """Kingma and Ba (2015), with PyTorch's default constants."""

    BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8

    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        self.weights = weights
        self.learning_rate = learning_rate
        self.mean = torch.zeros_like(weights)
        self.square = torch.zeros_like(weights)
        self.steps = 0

    def step(self, gradient: Tensor) -> None:
        active = len(gradient)
        self.steps += 1
        mean = self.mean[:active].lerp_(gradient, 1 - self.BETA_1)
        square = self.square[:active].mul_(self.BETA_2)
        square.addcmul_(gradient, gradient, value=1 - self.BETA_2)
        scale = square.sqrt().div_(math.sqrt(1 - self.BETA_2**self.steps)).add_(self.EPSILON)
        rate = self.learning_rate / (1 - self.BETA_1**self.steps)
        self.weights[:active].addcdiv_(mean, scale, value=-rate)


class FusedAdam(Adam):
    """The same in one pass over memory, by the kernel behind `torch.optim.Adam(fused=True)`."""

    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        super().__init__(weights, learning_rate)
        self.count = weights.new_zeros((), dtype=torch.float32)

    def step(self, gradient: Tensor) -> None:
        if (active := gradient.shape[0]) < self.weights.shape[0]:
            self.weights, self.mean, self.square = (
                each[:active] for each in (self.weights, self.mean, self.square)
            )
        torch._fused_adam_(
            [self.weights],
            [gradient],
            [self.mean],
            [self.square],
            [],
            [self.count.add_(1)],
            lr=self.learning_rate,
            beta1=self.BETA_1,
            beta2=self.BETA_2,
            eps=self.EPSILON,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )


OPTIMIZERS: dict[str, Callable[[Tensor, float], Optimizer]] = {"adam": Adam, "sgd": SGD}
