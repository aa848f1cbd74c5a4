"""These optimisers update a stack's flat `[clients, parameters]` weights, and restart each round.

A step updates the first `len(gradient)` clients, which `torch.optim` cannot do. Building one of its
optimisers also imports the compiler, which a deployed node would pay for with every message.
"""

import math
from typing import Any

import torch
from torch import Tensor

EPSILON = 1e-8


class SGD:
    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        self.weights, self.learning_rate = weights, learning_rate

    def step(self, gradient: Tensor) -> None:
        self.weights[: len(gradient)].sub_(gradient, alpha=self.learning_rate)


class Adam:
    """This is Adam (Kingma and Ba 2015), by the kernel of `torch.optim.Adam(fused=True)`."""

    FIXED: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": EPSILON}
    FIXED |= {"weight_decay": 0, "amsgrad": False, "maximize": False}

    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        self.weights, self.learning_rate = weights, learning_rate
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.count = weights.new_zeros((), dtype=torch.float32)

    def step(self, gradient: Tensor) -> None:
        if (active := gradient.shape[0]) < self.weights.shape[0]:
            self.weights = self.weights[:active]
            self.mean, self.square = self.mean[:active], self.square[:active]
        tensors = [self.weights], [gradient], [self.mean], [self.square]
        torch._fused_adam_(*tensors, [], [self.count.add_(1)], lr=self.learning_rate, **self.FIXED)


class RMSprop:
    """This divides each gradient by its root mean square over the steps so far.

    Started from the sites' shared mean square, every site scales its steps alike. An optimiser
    that restarts would instead let a site with a small gradient pull as hard as one with a large.
    """

    SHARED_STEPS = 50  # for which the shared mean square counts
    FIXED: dict[str, Any] = {"lr_decay": 0, "weight_decay": 0, "eps": 0, "maximize": False}

    def __init__(self, weights: Tensor, learning_rate: float) -> None:
        self.weights, self.learning_rate = weights, learning_rate
        self.steps, self.earlier = 0, 0
        # They start above zero, which could not be divided by.
        self._sums, self._count = torch.full_like(weights, EPSILON**2), weights.new_ones(()).float()

    def start_from(self, mean_squares: Tensor) -> None:
        self._sums.add_(mean_squares, alpha=self.SHARED_STEPS)
        self.earlier = self.SHARED_STEPS

    def step(self, gradient: Tensor) -> None:
        active, self.steps = gradient.shape[0], self.steps + 1
        weights, sums = self.weights[:active], self._sums[:active]
        rate = self.learning_rate * math.sqrt(self.earlier + self.steps)
        if weights.is_cpu:  # where Adagrad's kernel does the same in one pass
            tensors = [weights], [gradient], [sums], [self._count]
            torch._fused_adagrad_(*tensors, lr=rate, **self.FIXED)
        else:
            weights.addcdiv_(gradient, sums.addcmul_(gradient, gradient).sqrt(), value=-rate)

    def mean_squares(self, step_counts: list[int]) -> Tensor:
        steps = self._sums.new_tensor(step_counts)[:, None] + self.earlier
        return (self._sums - EPSILON**2).div_(steps)


OPTIMIZERS: dict[str, type[Adam | SGD | RMSprop]] = {"adam": Adam, "sgd": SGD, "rmsprop": RMSprop}
