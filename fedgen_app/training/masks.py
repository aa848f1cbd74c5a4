"""Apply and update FedGen's feature masks: lines 7, 10 and 15 to 19 of the paper's Algorithm 2."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedgen_app.models.state import CLOSED, OPEN

SATURATION = 80  # beyond about this, `exp` overflows, which takes it many times as long


@dataclass(frozen=True)
class MaskRule:
    """The rule is `m += rate * (mean(v) - alpha * v)`, for the input weights' variance `v`.

    `v` is a running average, which `normalise` first divides by its mean over the open features.
    """

    alpha: float
    beta: float  # the newest weights' share of the running mean
    delta: float  # the old variance's share of the running variance
    warm_up: float  # the share of a client's steps before its masks are updated
    rate: float
    normalise: bool


def input_gates(masks: Tensor, feature_of: Tensor, axes: int) -> Tensor:
    """Turn `[clients, features]` into factors on `[clients, ..., inputs]`, with so many axes."""
    # Written out, because `sigmoid` rounds a tensor's last few numbers differently from the rest.
    gates = (masks > -SATURATION) / (1 + torch.exp(-masks.clamp(-SATURATION, SATURATION)))
    return gates.index_select(1, feature_of).view(len(gates), *[1] * (axes - 2), -1)


class MaskUpdater:
    """This applies the rule for a round of each client's `steps`, and changes `masks` in place."""

    def __init__(
        self, rule: MaskRule, masks: Tensor, feature_of: Tensor, weights: Tensor, steps: list[int]
    ) -> None:
        self.rule, self.masks, self.feature_of = rule, masks, feature_of
        self.is_open = masks > CLOSED  # [clients, features]
        self.is_learnable = self.is_open & (masks != OPEN)
        self.widths = self._sum_by_feature(masks.new_ones(1, len(feature_of)))
        self.input_weights = weights  # a live view: [clients, units, inputs, ...]
        self.mean = torch.zeros_like(weights)
        # Averaging over a feature's weights commutes with the running average, so it comes first.
        self.variance = torch.zeros_like(masks)
        self.warm_up_steps = masks.new_tensor([int(rule.warm_up * count) for count in steps])
        self.steps = 0

    def update(self, active: int) -> None:
        """Update the masks of the first `active` clients after one optimiser step."""
        self.steps += 1
        weights, mean = self.input_weights[:active], self.mean[:active]
        by_input = (weights - mean).square().mean(dim=[1, *range(3, weights.ndim)])
        by_feature = self._sum_by_feature(by_input) / self.widths
        mean.lerp_(weights, self.rule.beta)
        variance = self.variance[:active].lerp_(by_feature, 1 - self.rule.delta)

        is_open = self.is_open[:active]
        open_count = is_open.sum(dim=1, keepdim=True).clamp(min=1)
        average = (variance * is_open).sum(dim=1, keepdim=True) / open_count
        change = average - self.rule.alpha * variance
        if self.rule.normalise:
            change = torch.where(average > 0, change / average, 0)
        is_updated = self.is_learnable[:active] & (self.steps > self.warm_up_steps[:active, None])
        self.masks[:active] += torch.where(is_updated, self.rule.rate * change, 0)

    def _sum_by_feature(self, by_input: Tensor) -> Tensor:
        sums = by_input.new_zeros(len(by_input), self.masks.shape[1])
        return sums.index_add_(1, self.feature_of, by_input)
