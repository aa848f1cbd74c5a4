"""FedGen's feature masks on the client: lines 7, 10 and 15 to 19 of the paper's Algorithm 2."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedgen_app.models.state import CLOSED, OPEN

SATURATED = 80  # beyond about this, `exp` overflows, which takes it many times as long


@dataclass(frozen=True)
class MaskRule:
    """`m += rate * (mean(v) - alpha * v)`, where `v` is the running variance of input weights.

    With `normalise`, `v` is first divided by its mean. The mean is over the open features.
    """

    alpha: float
    beta: float  # the newest weights' share of the running mean
    delta: float  # the old variance's share of the running variance
    warm_up: float  # the share of a client's steps during which its masks rest
    rate: float
    normalise: bool


def apply_masks(inputs: Tensor, masks: Tensor, feature_of: Tensor) -> Tensor:
    """Gate `[clients, ..., inputs]` by `[clients, features]`, alike at every row and time step."""
    # Spelt out, because `sigmoid` rounds a tensor's last few numbers differently from the rest.
    gates = (masks > -SATURATED) / (1 + torch.exp(-masks.clamp(-SATURATED, SATURATED)))
    gates = gates.index_select(1, feature_of)
    return inputs * gates.view(len(gates), *[1] * (inputs.ndim - 2), -1)


class MaskUpdater:
    """One round of the rule for a stack. `masks`, `[clients, features]`, change in place."""

    def __init__(
        self,
        rule: MaskRule,
        masks: Tensor,
        feature_of: Tensor,
        input_weights: Tensor,
        step_counts: Sequence[int],
    ) -> None:
        self.rule = rule
        self.masks = masks
        self.is_open = masks > CLOSED
        self.is_free = self.is_open & (masks != OPEN)
        self.feature_of = feature_of
        self.widths = self._sum_by_feature(masks.new_ones(1, len(feature_of)))
        self.input_weights = input_weights  # a live view: [clients, units, inputs, ...]
        self.mean = torch.zeros_like(input_weights)
        # Averaging over a feature's weights commutes with the running average, so it comes first.
        self.variance = torch.zeros_like(masks)
        self.resting_steps = masks.new_tensor([int(rule.warm_up * count) for count in step_counts])
        self.steps = 0

    def update(self, active: int) -> None:
        """Follow one optimiser step of the first `active` clients."""
        self.steps += 1
        weights, mean = self.input_weights[:active], self.mean[:active]
        by_input = (weights - mean).square().mean(dim=[1, *range(3, weights.ndim)])
        by_feature = self._sum_by_feature(by_input) / self.widths
        mean.lerp_(weights, self.rule.beta)
        variance = self.variance[:active].lerp_(by_feature, 1 - self.rule.delta)

        is_open = self.is_open[:active]
        open_count = is_open.sum(dim=1, keepdim=True).clamp(min=1)
        average = (variance * is_open).sum(dim=1, keepdim=True) / open_count
        move = average - self.rule.alpha * variance
        if self.rule.normalise:
            move = torch.where(average > 0, move / average, 0)
        moving = self.is_free[:active] & (self.steps > self.resting_steps[:active, None])
        self.masks[:active] += torch.where(moving, self.rule.rate * move, 0)

    def _sum_by_feature(self, by_input: Tensor) -> Tensor:
        sums = by_input.new_zeros(len(by_input), self.masks.shape[1])
        return sums.index_add_(1, self.feature_of, by_input)
