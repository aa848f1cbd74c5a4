"""A personal model as its changes to the global one, and which weights may change."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedgen_app.models.state import Arrays, ModelState


def changes_to(start: ModelState, adapted: ModelState) -> Arrays:
    """The arrays that differ. They are all that need be stored or sent, and hold no mask."""
    before = start.weights | start.buffers
    return {
        name: values
        for name, values in (adapted.weights | adapted.buffers).items()
        if not np.array_equal(values, before[name], equal_nan=True)
    }


def blend(start: ModelState, changes: Arrays, share: float = 1.0) -> ModelState:
    """`(1 - share) * start + share * adapted`, under the masks of `start`."""
    if not share:
        return start

    def mixed(name: str, values: NDArray[Any]) -> NDArray[Any]:
        adapted = changes.get(name, values)
        if share == 1 or adapted is values or values.dtype.kind != "f":
            return adapted
        return np.asarray((1 - share) * values + share * adapted, dtype=values.dtype)

    return replace(
        start,
        weights={name: mixed(name, values) for name, values in start.weights.items()},
        buffers={name: mixed(name, values) for name, values in start.buffers.items()},
    )


def freeze_body(network: nn.Module, inputs: Tensor) -> nn.Module:
    """Leave only the head trainable: the last layer with weights that `inputs` pass through."""
    layers = [
        layer
        for layer in network.modules()
        if any(each.requires_grad for each in layer.parameters(recurse=False))
    ]
    # A container with a loose parameter starts before its layers, though it ends after them.
    hooks = [layer.register_forward_pre_hook(lambda run, _: layers.append(run)) for layer in layers]
    with torch.no_grad():
        network.eval()(inputs)
    for hook in hooks:
        hook.remove()
    head = {id(each) for each in layers[-1].parameters(recurse=False)}
    for parameter in network.parameters():
        parameter.requires_grad &= id(parameter) in head
    return network
