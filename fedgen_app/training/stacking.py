"""Choose which kind of stack trains a network.

The kinds round differently, so the choice depends on shapes alone, never on the machine or on a
timing. `benchmarks/stacking.py` measures where each pays.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fedgen_app.models.networks import CNN, GRU, ImageCNN
from fedgen_app.models.state import weights_of
from fedgen_app.models.wide_deep import WideDeep

Stacking = Literal["fused", "batched", "lone"]

# Each acts on every number by itself and keeps no state, so it ignores the client axis.
ELEMENTWISE = (nn.Identity, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)
# Numbers that a client's layers read in one step. Beyond that, PyTorch's own layers are as quick.
MAX_LAYER_INPUTS = {CNN: 450_000, ImageCNN: 260_000, GRU: 1_800_000}
MAX_CHAIN_PARAMETERS = 250_000  # unless the chain is fused


def choose_stacking(network: nn.Module, row: Tensor, batch_size: int) -> Stacking:
    """Return the fastest stacking for the network. `row` is any input of one row."""
    if _is_fusable(network):
        return "fused"
    if is_chain(network):
        size = sum(each.numel() for each in network.parameters())
        return "lone" if size > MAX_CHAIN_PARAMETERS else "batched"
    if not can_stack(network):
        return "lone"
    is_small = batch_size * count_inputs(network, row) <= MAX_LAYER_INPUTS[type(network)]
    return "batched" if is_small else "lone"


def resumed_stacking(recorded: Stacking, network: nn.Module) -> Stacking:
    """Return the stacking that a resumed run goes on with."""
    # The user's own network may have been edited since, within the same shapes.
    fits = _is_fusable(network) if recorded == "fused" else can_stack(network)
    return recorded if fits else "lone"


def can_stack(network: nn.Module) -> bool:
    """Tell whether the network is known to treat rows independently and to be deterministic.

    The rule is narrow on purpose. Stacks are padded, and an unknown layer might mix padding into
    real rows or draw random numbers in an order that depends on who shares the stack.
    """
    all_trainable = all(each.requires_grad for each in network.parameters())
    return (type(network) in (WideDeep, *MAX_LAYER_INPUTS) and all_trainable) or is_chain(network)


def is_chain(network: nn.Module) -> bool:
    """Tell whether the network is a plain sequence of linear layers and activations."""
    if not isinstance(network, nn.Sequential) or type(network).forward is not nn.Sequential.forward:
        return False
    uses = [parameter for layer in network for parameter in layer.parameters()]
    return (
        all(type(layer) in (nn.Linear, *ELEMENTWISE) for layer in network)
        and len(uses) == len(weights_of(network))  # none is shared or frozen
        and len(network) == len(list(network.children()))  # no layer runs twice
        and not any(part._forward_hooks or part._forward_pre_hooks for part in network.modules())
    )


def count_inputs(network: nn.Module, row: Tensor) -> int:
    """Count all layers' inputs for one row, with every patch that a convolution reads."""
    counts = []

    def count(layer: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        if isinstance(layer, nn.Conv1d | nn.Conv2d):
            counts.append(math.prod([*output.shape[2:], *layer.weight.shape[1:]]))
        elif isinstance(layer, nn.GRU):
            counts.append(inputs[0].numel() + output[0].numel())
        elif isinstance(layer, nn.Linear):
            counts.append(layer.in_features)

    hooks = [layer.register_forward_hook(count) for layer in network.modules()]
    with torch.no_grad():
        network(row.clone())
    for hook in hooks:
        hook.remove()
    return sum(counts)


def _is_fusable(network: nn.Module) -> bool:
    """Tell whether it is `wide-deep`, or alternates between linear layers with biases and ReLUs."""
    layers = list(network.children())
    return type(network) is WideDeep or (
        is_chain(network)
        and len(layers) % 2 == 1
        and all(isinstance(each, nn.Linear) and each.bias is not None for each in layers[::2])
        and all(isinstance(each, nn.ReLU) for each in layers[1::2])
    )
