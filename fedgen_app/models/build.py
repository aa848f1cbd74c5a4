"""Build the network that the settings name, and check that it fits the data."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.models.networks import NETWORKS, ImageCNN
from fedgen_app.models.state import weights_of


def find_network(name: str, options: Mapping[str, Any], axes: int = 1) -> Callable[[int, int], Any]:
    """Return a factory that builds the network from its numbers of inputs and outputs."""
    factory = ImageCNN if (name, axes) == ("cnn", 3) else NETWORKS.get(name) or plugins.load(name)
    arguments = plugins.keyword_arguments(factory, options, "the model's options")
    return lambda inputs, outputs: factory(inputs, outputs, **arguments)


def build_network(
    name: str, options: Mapping[str, Any], row_shape: tuple[int, ...], outputs: int
) -> nn.Module:
    """Build a network on the CPU, with weights drawn from torch's global generator."""
    factory = find_network(name, options, len(row_shape))
    with wrap_errors(f"Cannot build the model {name} as Name(inputs, classes, **options)"):
        network = factory(row_shape[-1], outputs)
    if not isinstance(network, nn.Module):
        raise FedGenError(f"The model {name} gave a {type(network).__name__}, not an nn.Module.")
    shape = ", ".join(map(str, row_shape))
    failure = f"The model {name} fails on inputs shaped [rows, {shape}] (see model.windows)"
    with wrap_errors(failure), torch.no_grad():
        logits = network.eval()(torch.zeros(2, *row_shape))
    if not isinstance(logits, torch.Tensor) or logits.shape != (2, outputs):
        found = list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
        raise FedGenError(
            f"The model {name} must return logits shaped [rows, {outputs}], but for 2 rows it "
            f"returned {found}."
        )
    if not weights_of(network):
        raise FedGenError(f"The model {name} has no trainable parameters.")
    return network
