"""Find the linear layer that gives a network's outputs, to read its inputs and move its weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Array
from fedgen_app.models.state import ModelState
from fedgen_app.models.wide_deep import ADDITIVE, WideDeep


@dataclass(frozen=True)
class LastLayer:
    """For `wide-deep` this is the additive model, which reads every feature directly."""

    network: nn.Module
    name: str

    @classmethod
    def of(cls, network: Any, inputs: Tensor) -> "LastLayer | None":
        """Return None for a network that does more to the outputs of its last linear layer."""
        if isinstance(network, WideDeep):
            return cls(network, ADDITIVE)
        outputs, calls = _trace(network, inputs)
        name, _, own = calls[-1] if calls else ("", inputs, inputs)
        is_last = [each[0] for each in calls].count(name) == 1 and torch.equal(own, outputs)
        return cls(network, name) if is_last else None

    def columns(self, inputs: Tensor) -> Array:
        if isinstance(self.network, WideDeep):
            return np.asarray(self.network.basis(inputs))
        return _trace(self.network, inputs)[1][-1][1].numpy()

    def moved(self, state: ModelState, change: Array) -> ModelState:
        """Return the state with `[columns, outputs]` added to this layer's weights."""
        if isinstance(self.network, WideDeep):
            key, change = ADDITIVE, np.pad(change, [(0, 1), (0, 0)])
        else:
            key, change = f"{self.name}.weight".lstrip("."), change.T
        before = state.network_arrays[key]
        after = {key: (before + change).astype(before.dtype)}
        if key in state.weights:
            return replace(state, weights=state.weights | after)
        return replace(state, buffers=state.buffers | after)


def _trace(network: nn.Module, inputs: Tensor) -> tuple[Tensor, list[tuple[str, Tensor, Tensor]]]:
    """Return the outputs, and each call of a linear layer with its inputs and outputs."""
    names = {layer: name for name, layer in network.named_modules() if type(layer) is nn.Linear}
    calls = []
    hooks = [
        each.register_forward_hook(
            lambda at, given, own: calls.append((names[at], given[0], own.clone()))
        )
        for each in names
    ]
    try:
        with torch.no_grad():
            return network(inputs.clone()), calls
    finally:
        for hook in hooks:
            hook.remove()
