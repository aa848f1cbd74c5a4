"""Many clients' copies of one network, held as a single `[clients, parameters]` tensor."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fedgen_app.models.state import ModelState, buffers_of, load_state, to_arrays, weights_of

# Each acts on every number by itself and keeps no state, so it ignores the client axis.
ELEMENTWISE = (nn.Identity, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid)


def can_stack(network: nn.Module) -> bool:
    """Whether the network is a plain chain of linear layers and activations.

    The rule is narrow on purpose. Stacks are padded, and an unknown layer might mix padding into
    real rows or draw random numbers in an order that depends on who shares the stack.
    """
    if not isinstance(network, nn.Sequential) or type(network).forward is not nn.Sequential.forward:
        return False
    uses = [parameter for layer in network for parameter in layer.parameters()]
    return (
        all(type(layer) in (nn.Linear, *ELEMENTWISE) for layer in network)
        and len(uses) == len(weights_of(network))  # none is shared or frozen
        and len(network) == len(list(network.children()))  # no layer runs twice
        and not any(part._forward_hooks or part._forward_pre_hooks for part in network.modules())
    )


class Stack:
    """`size` copies of `start`. A network that cannot be stacked comes as one, and runs itself."""

    def __init__(self, network: nn.Module, start: ModelState, size: int) -> None:
        load_state(network, start)
        self.network = network.train()
        self.stackable = can_stack(network)
        self.shapes = {name: weight.shape for name, weight in weights_of(network).items()}
        self.received = nn.utils.parameters_to_vector(weights_of(network).values()).detach()
        self.weights = self.received.repeat(size, 1)
        self.masks: Tensor | None = None
        if start.masks is not None:
            self.masks = self.weights.new_tensor(start.masks).repeat(size, 1)

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of `[clients, parameters]` under the network's names and shapes."""
        parts = torch.split(weights, [shape.numel() for shape in self.shapes.values()], dim=1)
        return {
            name: part.view(len(weights), *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def forward(self, weights: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        if not self.stackable:
            own = {name: value[0] for name, value in weights.items()}
            logits: Tensor = torch.func.functional_call(self.network, own, inputs[0])
            return logits[None]
        for name, layer in self.network.named_children():
            if isinstance(layer, nn.Linear):
                inputs = _linear(inputs, weights[f"{name}.weight"], weights.get(f"{name}.bias"))
            else:
                inputs = layer(inputs)
        return inputs

    def states(self) -> list[ModelState]:
        weights = to_arrays(self.named(self.weights))
        buffers = to_arrays(buffers_of(self.network))  # a stackable network has none
        masks = None if self.masks is None else self.masks.cpu().numpy()
        return [
            ModelState(
                {name: values[client, ...] for name, values in weights.items()},
                buffers,
                None if masks is None else masks[client],
            )
            for client in range(len(self.weights))
        ]


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return inputs @ weight.mT if bias is None else torch.baddbmm(bias[:, None], inputs, weight.mT)
