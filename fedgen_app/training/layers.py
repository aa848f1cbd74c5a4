"""Apply each client's own weights to its own rows, for all of a stack at once.

Every layer is a batched matrix product, whose result for a client does not depend on the others.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fedgen_app.training.recurrence import gru_states

Weights = dict[str, Tensor]  # by name, each with a leading client axis
StackedFn = Callable[..., Tensor]


def stacked_forward(network: nn.Module) -> StackedFn:
    """Return a function from weights and `[clients, batch, ...]` inputs to logits.

    The network's own `forward` sees all the batches as one, so it must treat rows independently.
    """
    copy, current = deepcopy(network), dict[str, Tensor]()

    def run_layer(layer: nn.Module, names: list[str], inputs: Tensor) -> Any:
        return STACKED_LAYERS[type(layer)](layer, inputs, *map(current.__getitem__, names))

    def run(weights: Weights, inputs: Tensor, *others: Tensor) -> Tensor:
        current.update(weights)
        logits: Tensor = copy(*(each.flatten(0, 1) for each in (inputs, *others)))
        current.clear()
        return logits.view(*inputs.shape[:2], -1)

    for name, layer in copy.named_modules():
        if type(layer) in STACKED_LAYERS:
            names = [each for each, _ in layer.named_parameters(name)]
            layer.forward = partial(run_layer, layer, names)
    return run


def _linear(layer: nn.Module, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = inputs.reshape(len(weight), -1, weight.shape[2])
    product = rows @ weight.mT if bias is None else torch.baddbmm(bias[:, None], rows, weight.mT)
    return product.flatten(0, 1)


def _convolution(layer: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Convolve by applying a linear layer to every patch."""
    margins = [margin for margin in reversed(layer.padding) for _side in range(2)]
    patches = nn.functional.pad(inputs.movedim(1, -1), [0, 0, *margins])
    for axis, (size, stride) in enumerate(zip(layer.kernel_size, layer.stride, strict=True), 1):
        patches = patches.unfold(axis, size, stride)
    channels = inputs.ndim - 1  # the axis, which goes last so that patches are quick to copy
    outputs = _linear(layer, patches.movedim(channels, -1), weight.movedim(2, -1).flatten(2), bias)
    return outputs.view(*patches.shape[:channels], -1).movedim(-1, 1)


def _gru(layer: nn.Module, inputs: Tensor, *weights: Tensor) -> tuple[Tensor, None]:
    """Run a GRU that has one layer and `batch_first`."""
    input_weight, hidden_weight, input_bias, hidden_bias = weights
    by_step = torch.unflatten(inputs, 0, (len(input_weight), -1)).permute(0, 3, 2, 1)
    projected = torch.baddbmm(input_bias[..., None], input_weight, by_step.flatten(2))
    projected = torch.unflatten(projected, 2, by_step.shape[2:]).permute(2, 0, 1, 3)
    states = gru_states(projected, hidden_weight, hidden_bias)
    return states.permute(1, 3, 0, 2).flatten(0, 1), None


STACKED_LAYERS: dict[type[nn.Module], Callable[..., Any]] = {
    nn.Linear: _linear,
    nn.Conv1d: _convolution,
    nn.Conv2d: _convolution,
    nn.GRU: _gru,
}
