"""Represent a personal model by its changes to the global one, and freeze the body."""

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.models.state import ModelState


def diff_state(start: ModelState, adapted: ModelState) -> Arrays:
    """Return the arrays that differ, which are all that need be stored or sent, and no mask."""
    before = start.weights | start.buffers
    return {
        name: values
        for name, values in (adapted.weights | adapted.buffers).items()
        if not np.array_equal(values, before[name], equal_nan=True)
    }


def blend(start: ModelState, changes: Arrays, share: float = 1.0) -> ModelState:
    """Return `(1 - share) * start + share * adapted`, under the masks of `start`."""
    if not share:
        return start

    def mix(name: str, values: Array) -> Array:
        adapted = changes.get(name, values)
        if share == 1 or adapted is values or values.dtype.kind != "f":
            return adapted
        return np.asarray((1 - share) * values + share * adapted, dtype=values.dtype)

    weights = {name: mix(name, values) for name, values in start.weights.items()}
    buffers = {name: mix(name, values) for name, values in start.buffers.items()}
    return ModelState(weights, buffers, start.masks)


def freeze_body(network: nn.Module, inputs: Tensor) -> nn.Module:
    """Leave only the head trainable: the last layer with weights that `inputs` pass through."""
    modules = network.modules()
    layers = [m for m in modules if any(p.requires_grad for p in m.parameters(recurse=False))]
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
