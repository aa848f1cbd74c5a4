"""Refit a network's last layer to one client's rows, with the rest of the network fixed.

The change minimises the summed loss plus a ridge penalty, which shrinks it towards the model that
it starts from. For flat rows the penalty is mostly on the change in the outputs at standard normal
inputs, which stand for other sites' rows. What sets a site apart then carries its change.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Array
from fedgen_app.models.state import ModelState
from fedgen_app.models.wide_deep import ADDITIVE, WideDeep
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import Rows
from fedgen_app.training.lbfgs import Curvature, RidgePath
from fedgen_app.training.scoring import Scorer, chunk_size

MAX_NUMBERS = 2**24  # of a design. A client with more is thinned evenly.
MAX_GRAM_WIDTH, REFERENCE_ROWS = 1024, 4096
PLAIN_RIDGE = 0.1  # its weight beside the penalty on the outputs
MAX_STEPS, TOLERANCE = 30, 1e-3  # of the summed loss


@dataclass(frozen=True)
class Design:
    """These are rows as the last layer sees them, with a column of ones last."""

    columns: Tensor
    outputs: Tensor  # before the change
    targets: Tensor
    weights: Tensor

    @classmethod
    def of(cls, rows: Rows, outputs: Tensor) -> Self:
        """Return the design of an intercept alone."""
        weights = torch.ones(len(rows)) if rows.own_weights is None else rows.own_weights.cpu()
        return cls(torch.ones(len(rows), 1), outputs.cpu(), rows.targets.cpu(), weights)

    def shifted(self, shift: Array) -> Self:
        return replace(self, outputs=self.outputs + self.outputs.new_tensor(shift))

    def losses(self, task: Task, changes: Array) -> Array:
        """Return the summed loss under each of `[changes, columns, outputs]`."""
        outputs = (self.outputs + self.columns @ self.columns.new_tensor(each) for each in changes)
        return np.array([task.loss(each, self.targets) @ self.weights for each in outputs])


@dataclass(frozen=True)
class LastLayer:
    """This is the linear layer that gives the outputs. For `wide-deep` it is the additive model."""

    scorer: Scorer
    name: str | None

    @classmethod
    def of(cls, scorer: Scorer, row: Tensor) -> Self | None:
        """Return None unless the outputs come straight from a linear layer with a bias."""
        network = scorer.network
        if isinstance(network, WideDeep):
            return cls(scorer, None)
        assert isinstance(network, nn.Module)
        layers = {layer: name for name, layer in network.named_modules()}
        calls: list[tuple[nn.Module, Tensor]] = []
        hooks = [
            layer.register_forward_hook(lambda run, _, out: calls.append((run, out)))
            for layer in layers
            if type(layer) is nn.Linear
        ]
        with torch.no_grad():
            outputs = network(row.clone())
        for hook in hooks:
            hook.remove()
        last = next((layer for layer, out in calls if out is outputs), None)
        if last is None or last.bias is None or sum(layer is last for layer, _ in calls) > 1:
            return None
        is_plain = dict(last.named_parameters()).keys() == {"weight", "bias"}
        return cls(scorer, layers[last]) if is_plain else None

    def design(self, rows: Rows) -> Design:
        width = self._forward(rows.inputs[:1])[0].shape[1]
        kept = np.arange(0, len(rows), math.ceil(len(rows) * width / MAX_NUMBERS))
        parts = np.array_split(kept, math.ceil(len(kept) / chunk_size(rows.inputs[:1])))
        chunks = [self._forward(rows.inputs[each]) for each in parts]
        columns, outputs = (torch.cat(each).cpu() for each in zip(*chunks, strict=True))
        every = Design.of(rows, outputs)
        return Design(columns, outputs, every.targets[kept], every.weights[kept])

    def whitening(self, inputs: int, device: torch.device) -> Tensor | None:
        """Return the map of the columns under which a plain ridge is the penalty for flat rows."""
        if self._forward(torch.zeros(1, inputs, device=device))[0].shape[1] > MAX_GRAM_WIDTH:
            return None
        draws = np.random.default_rng(0).standard_normal((REFERENCE_ROWS, inputs), np.float32)
        columns = self._forward(torch.from_numpy(draws).to(device))[0].cpu().double()
        values, vectors = torch.linalg.eigh(columns.T @ columns / len(columns))
        return (vectors * (values + PLAIN_RIDGE * values.mean()) ** -0.5).float()

    def changed(self, state: ModelState, change: Array) -> ModelState:
        """Add `[columns, outputs]`, or only its last row, to the layer's weights and bias."""
        prefix, arrays = f"{self.name}." if self.name else "", state.weights | state.buffers
        if self.name is None:
            added = {ADDITIVE: np.pad(change, ((len(arrays[ADDITIVE]) - len(change), 0), (0, 0)))}
        else:
            added = {f"{prefix}bias": change[-1]}
            added |= {f"{prefix}weight": change[:-1].T} if len(change) > 1 else {}
        weights, buffers = (
            {n: (v + added[n]).astype(v.dtype) if n in added else v for n, v in each.items()}
            for each in (state.weights, state.buffers)
        )
        return ModelState(weights, buffers, state.masks)

    @torch.no_grad()
    def _forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        network, seen = self.scorer.network, list[Tensor]()
        gated = self.scorer.gated(inputs.clone())
        if isinstance(network, WideDeep):
            return _with_ones(network.basis(gated)), network(gated)
        assert isinstance(network, nn.Module)
        layer = network.get_submodule(self.name or "")
        with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
            outputs = network(gated)
        return _with_ones(seen[0]), outputs


def _with_ones(columns: Tensor) -> Tensor:
    return nn.functional.pad(columns, (0, 1), value=1.0)


def fit_intercept(task: Task, design: Design) -> Array:
    """Return the shift of the outputs that fits the rows, under a prior as strong as one row."""
    return fit_changes(task, replace(design, columns=design.columns[:, -1:]), np.ones(1))[0, 0]


def fit_changes(
    task: Task, design: Design, penalties: Array, whitening: Tensor | None = None
) -> Array:
    """Return the change under each penalty, as `[penalties, columns, outputs]`.

    A penalty is in units of one average row's information about one average column.
    """
    columns = design.columns if whitening is None else design.columns @ whitening
    weights, width = design.weights[:, None], columns.shape[1]
    bends = task.curvature(design.outputs, design.targets)[:, None]
    bends = (bends + bends.mean() + 1e-3) / 2 * weights  # the fit may reach rows that are flat now
    diagonal = (bends * columns.square()).sum(dim=0).double().numpy()
    # The solver expects a free intercept last. It gets one with no gradient, which stays at 0.
    gram = None
    if width <= MAX_GRAM_WIDTH:
        gram = np.pad(((columns * bends).T @ columns).double().numpy(), (0, 1))
        gram[-1, -1] = 1
    curvature = Curvature(np.append(diagonal, 1), gram)
    unit = diagonal.mean() / len(columns)
    path = RidgePath(np.zeros((len(penalties), width + 1, task.outputs)), unit * penalties)
    for _ in range(MAX_STEPS):
        if not len(active := np.flatnonzero(path.remaining > TOLERANCE)):
            break
        trial = columns.new_tensor(path.trial[active, :-1]).transpose(0, 1).flatten(1)
        outputs = design.outputs[:, None] + (columns @ trial).view(len(columns), len(active), -1)
        losses, slopes = task.loss_and_slope(outputs, design.targets)
        products = (columns.T @ (slopes.flatten(1) * weights)).view(width, len(active), -1)
        gradients = np.pad(products.transpose(0, 1).double().numpy(), ((0, 0), (0, 1), (0, 0)))
        gradients[..., task.sloped_outputs :] = 0
        path.step(active, (losses.double() * weights).sum(dim=0).numpy(), gradients, curvature)
    return path.weights[:, :-1] if whitening is None else whitening.numpy() @ path.weights[:, :-1]
