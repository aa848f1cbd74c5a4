"""These optimisers update a stack's flat `[clients, parameters]` weights, and restart each round.

A step updates the first `len(gradient)` clients, which `torch.optim` cannot do. Building one of its
optimisers also imports the compiler, which a deployed node would pay for with every message.
"""

import math
from typing import Any

import torch
from torch import Tensor


class SGD:
    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        self.weights, self.learning_rate = weights, learning_rate

    def step(self, gradient: Tensor) -> None:
        self.weights[: len(gradient)].sub_(gradient, alpha=self.learning_rate)


class Adam:
    """This follows Kingma and Ba (2015), with PyTorch's default constants."""

    BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8

    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        self.weights, self.learning_rate = weights, learning_rate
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
    """This is Adam in one pass over memory, by the kernel of `torch.optim.Adam(fused=True)`."""

    FIXED: dict[str, Any] = {"beta1": Adam.BETA_1, "beta2": Adam.BETA_2, "eps": Adam.EPSILON}
    FIXED |= {"weight_decay": 0, "amsgrad": False, "maximize": False}

    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        super().__init__(weights, learning_rate)
        self.count = weights.new_zeros((), dtype=torch.float32)

    def step(self, gradient: Tensor) -> None:
        if (active := gradient.shape[0]) < self.weights.shape[0]:
            self.weights = self.weights[:active]
            self.mean, self.square = self.mean[:active], self.square[:active]
        tensors = [self.weights], [gradient], [self.mean], [self.square]
        torch._fused_adam_(*tensors, [], [self.count.add_(1)], lr=self.learning_rate, **self.FIXED)


OPTIMIZERS: dict[str, type[Adam | SGD]] = {"adam": Adam, "sgd": SGD}
