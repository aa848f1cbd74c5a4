"""Expose the linear layer that gives a network's logits, for the terms that need its inputs.

These terms have no hand-written gradient, so a stack with one of them uses autograd.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Generator, Tensor, nn

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.models.state import CLASS_MEANS, CLASS_SPREADS, SPREAD_BIAS, SPREAD_WEIGHT
from fedgen_app.models.wide_deep import WideDeep
from fedgen_app.training.objectives import Step, Term, mean_loss, row_mean

MIN_STD = 1e-6  # its logarithm must stay finite


class Head:
    """`network` is a copy that records its head's inputs, and has `extras` as more parameters."""

    def __init__(self, network: nn.Module, weight: str, extras: Arrays, row: Tensor) -> None:
        self.network = deepcopy(network)
        self.weight, self.bias = weight, weight.removesuffix("weight") + "bias"
        layer = self.network.get_submodule(weight.rpartition(".")[0])
        captured = self._captured = dict[str, Tensor]()
        # A function and not a method, so that a copy of the network reports here too.
        layer.register_forward_hook(lambda _, args, out: captured.update(x=args[0], out=out))
        with torch.no_grad():
            logits = self.network.eval()(row.clone())
        # The frozen part of wide-deep only adds to its logits, as a bias does.
        gives_logits = captured.get("out") is logits or isinstance(network, WideDeep)
        if not (isinstance(layer, nn.Linear) and gives_logits):
            raise FedGenError(
                f"this strategy needs logits that come straight from the model's last nn.Linear, "
                f"and '{weight}' does not give them. Declare that layer last, or choose another "
                "strategy."
            )
        for name, values in extras.items():
            self.network.register_parameter(name, nn.Parameter(row.new_tensor(values)))

    def inputs(self, step: Step) -> Tensor:
        """Return the head's inputs in this step, as `[clients, batch, units]`."""
        return self._captured["x"].reshape(*step.valid.shape, -1)


@dataclass(frozen=True)
class GradientAlignment(Term):
    """FedIIR adds `gamma * |g - target|^2`, where `g` is the batch's gradient at the head."""

    head: Head
    gamma: float
    target: dict[str, Tensor]

    def __call__(self, step: Step) -> Tensor:
        errors = step.losses_and_slopes()[1]
        errors = errors * (step.row_weights / step.valid.sum(dim=1, keepdim=True))[..., None]
        own = {self.head.weight: errors.mT @ self.head.inputs(step), self.head.bias: errors.sum(1)}
        differences = [(own[name] - target).flatten(1) for name, target in self.target.items()]
        return self.gamma * torch.cat(differences, dim=1).square().sum(dim=1)


@dataclass(frozen=True)
class SimpleRepresentation(Term):
    """FedSR's head reads `z ~ N(h, softplus(linear(h)))` in place of its inputs `h`.

    That changes the cross-entropy, and adds `l2 * |z| + cmi * KL(z, the class's own Gaussian)`.
    """

    head: Head
    l2: float
    cmi: float
    generators: Sequence[Generator] = ()

    def for_clients(self, seeds: Sequence[int], device: torch.device) -> Term:
        return replace(self, generators=[Generator(device).manual_seed(seed) for seed in seeds])

    def __call__(self, step: Step) -> Tensor:
        mean, weights = self.head.inputs(step), step.by_name(step.weights)
        std = _positive(mean @ weights[SPREAD_WEIGHT].mT + weights[SPREAD_BIAS][:, None])
        draws = torch.empty_like(mean, memory_format=torch.contiguous_format)
        for own, generator in zip(draws, self.generators, strict=False):
            own.normal_(generator=generator)
        noise = std * draws
        noisy = replace(step, logits=step.logits + noise @ weights[self.head.weight].mT)

        class_index = step.targets[..., None].expand_as(mean)
        class_mean = weights[CLASS_MEANS].gather(1, class_index)
        class_std = _positive(weights[CLASS_SPREADS]).gather(1, class_index)
        ratio, gap = std / class_std, (mean - class_mean) / class_std
        divergence = ((ratio.square() + gap.square() - 1) / 2 - ratio.log()).sum(dim=2)
        by_row = self.l2 * (mean + noise).norm(dim=2) + self.cmi * divergence
        return mean_loss(noisy) - mean_loss(step) + row_mean(by_row, step)


def _positive(values: Tensor) -> Tensor:
    return nn.functional.softplus(values) + MIN_STD
