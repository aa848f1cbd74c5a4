"""Attribute a model's output to its features by integrated gradients (Sundararajan et al. 2017).

The baseline is the encoded input of zeros, which is also what a closed mask gives: every number at
its training mean, and every category at its training share. For `wide-deep` the path runs through
the basis, as in layer integrated gradients, so the additive part is exact too. What the quadrature
leaves over is shared among the features in proportion to their contributions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Array
from fedgen_app.common.errors import FedGenError
from fedgen_app.models.networks import MLP
from fedgen_app.models.wide_deep import WideDeep
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import NUMBERS_AT_ONCE, Inputs
from fedgen_app.training.scoring import Scorer, calibrate

Layer = Callable[[Tensor], Tensor]

# A network that begins with a linear layer needs that layer only once, and affords more steps.
STEPS, COSTLY_STEPS = 64, 24
POINTS_AT_ONCE = 2**13
UNEXPLAINED = 1e-4  # of the output, which rounding may leave in a row without contributions


class Attribution(NamedTuple):
    contributions: Array  # `[rows, features]`
    base: Array
    output: Array  # which the other two add up to


@dataclass(frozen=True)
class _Stages:
    """The network is `rest(embed(inputs) @ weight)`, and `embed` gives zeros for zeros."""

    embed: Layer
    sources: Tensor  # the input that each column of the embedding comes from
    weight: Tensor | None
    rest: Layer


@dataclass(frozen=True)
class Explainer:
    """`added` gives, by a feature's index, what adapting adds to the outputs times `scale`."""

    scorer: Scorer
    task: Task
    added: Mapping[int, Layer] = field(default_factory=dict)
    scale: float = 1
    max_steps: int = STEPS

    def explain(self, inputs: Inputs, classes: Array, latest: Array | None) -> Attribution:
        """Explain each row's output. `classes` and `latest` are as in `Task.explained_output`."""
        row, steps = inputs[:1], len(self._nodes[0])
        width = row.numel() if self._stages.weight is None else self._stages.weight.shape[1]
        size = min(POINTS_AT_ONCE, NUMBERS_AT_ONCE // width) // steps
        size = max(1, min(size, NUMBERS_AT_ONCE // max(row.numel(), len(self._stages.sources))))
        starts = np.zeros(len(inputs)) if latest is None else latest
        parts = [
            self._explain(inputs[at].cpu(), torch.tensor(classes[at]), torch.tensor(starts[at]))
            for at in (slice(first, first + size) for first in range(0, len(inputs), size))
        ]
        contributions, base, output = map(np.concatenate, zip(*parts, strict=True))
        sizes, left = np.abs(contributions), output - base - contributions.sum(axis=1)
        total = sizes.sum(axis=1)
        if (np.abs(left) > UNEXPLAINED * (1 + np.abs(output)))[total == 0].any():
            raise FedGenError(
                "The network has no gradient by its inputs, so it cannot be explained."
            )
        contributions += sizes * (left / np.where(total, total, 1))[:, None]
        return Attribution(contributions + 0.0, base, output)  # which turns -0.0 into 0.0

    def _explain(self, inputs: Tensor, classes: Tensor, latest: Tensor) -> Attribution:
        stages, rows = self._stages, len(inputs)
        with torch.no_grad():
            embedded = stages.embed(self.scorer.gated(inputs))
            hidden = embedded if stages.weight is None else embedded @ stages.weight
        at_zero = [term(0 * inputs) for term in self.added.values()]
        changes = [term(inputs) - e for term, e in zip(self.added.values(), at_zero, strict=True)]
        change = sum(changes, torch.zeros(rows, self.task.outputs))

        def along(shares: Tensor) -> tuple[Tensor, list[Tensor]]:
            points = [_scaled(shares, each).requires_grad_() for each in (hidden, change)]
            added = points[1] + sum(at_zero, 0 * change).repeat(len(shares), 1)
            outputs = self._finish(stages.rest(points[0].clone()), added)
            given = classes.repeat(len(shares)), latest.repeat(len(shares))
            return self.task.explained_output(outputs.double(), *given).view(-1, rows), points

        nodes, weights = self._nodes
        values, points = along(nodes)
        slopes = torch.autograd.grad((weights @ values).sum(), points, materialize_grads=True)
        by_hidden, by_added = (
            each.reshape(-1, rows, *each.shape[1:]).sum(dim=0) for each in slopes
        )
        by_embedded = by_hidden if stages.weight is None else by_hidden @ stages.weight.T
        by_column = (embedded * by_embedded).reshape(rows, -1, embedded.shape[-1]).sum(dim=1)
        feature_of = self.scorer.feature_of
        contributions = torch.zeros(rows, int(feature_of[-1]) + 1, dtype=torch.float64)
        contributions.index_add_(1, feature_of[stages.sources], by_column.double())
        for feature, each in zip(self.added, changes, strict=True):
            contributions[:, feature] += (each * by_added).sum(dim=1)
        with torch.no_grad():
            base, output = along(torch.tensor([0.0, 1.0]))[0]
        return Attribution(contributions.numpy(), base.numpy(), output.numpy())

    def _finish(self, outputs: Tensor, added: Tensor) -> Tensor:
        if (calibration := self.scorer.calibration) is not None:
            outputs = calibrate(outputs, outputs.new_tensor(calibration))
        width = self.task.outputs
        return torch.cat([self.scale * outputs[:, :width] + added, outputs[:, width:]], dim=1)

    @cached_property
    def _nodes(self) -> tuple[Tensor, Tensor]:
        """Return the nodes and weights of Gauss-Legendre quadrature between 0 and 1."""
        steps = min(self.max_steps, COSTLY_STEPS if self._stages.weight is None else STEPS)
        nodes, weights = np.polynomial.legendre.leggauss(steps)
        return torch.tensor((nodes + 1) / 2, dtype=torch.float32), torch.tensor(weights / 2)

    @cached_property
    def _stages(self) -> _Stages:
        network, inputs = self.scorer.network, torch.arange(len(self.scorer.feature_of))
        if isinstance(network, WideDeep):
            return _wide_deep_stages(network)
        if isinstance(network, MLP) and type(network).forward is MLP.forward:
            first, *layers = cast(Any, network)
            bias, later = first.bias, nn.Sequential(*layers)
            return _Stages(
                nn.Identity(), inputs, first.weight.detach().T, lambda h: later(h + bias)
            )
        return _Stages(nn.Identity(), inputs, None, network)


def _wide_deep_stages(network: WideDeep) -> _Stages:
    first, *later = cast(Any, network.layers)
    read = (first.weight.detach() * network.input_scale).T
    units = read.shape[1]

    def rest(hidden: Tensor) -> Tensor:
        values = hidden[:, :units] + first.bias
        for layer in later:
            values = layer(values.relu())
        return values + hidden[:, units:] + network.additive[-1]

    weight = torch.cat([read, network.additive[:-1]], dim=1)
    return _Stages(network.basis, network.basis.sources, weight, rest)


def _scaled(shares: Tensor, values: Tensor) -> Tensor:
    """Return each share of all the rows, one after the other."""
    return (shares.view(-1, *[1] * values.ndim) * values).flatten(0, 1)
