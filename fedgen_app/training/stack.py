"""Many clients' copies of one network, held as a single `[clients, parameters]` tensor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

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


class Stack(ABC):
    """`size` copies of `start`."""

    def __init__(self, network: nn.Module, start: ModelState, size: int) -> None:
        load_state(network, start)
        self.network = network.train()
        self.parameters = weights_of(network)
        self.received = _flat(self.parameters.values()).detach()
        self.weights = self.received.repeat(size, 1)
        self.masks: Tensor | None = None
        if start.masks is not None:
            self.masks = self.weights.new_tensor(start.masks).repeat(size, 1)

    def resume(self, client: int, state: ModelState) -> None:
        """Let one client go on from weights of its own. `received` stays the shared ones."""
        load_state(self.network, state)
        self.weights[client] = _flat(self.parameters.values()).detach()

    @abstractmethod
    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the first `len(inputs)` clients, and their weights as part of the graph."""

    @abstractmethod
    def gradient(self, objective: Tensor, weights: Tensor) -> Tensor:
        """With respect to the `weights` that `forward` returned."""

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of `[clients, parameters]` under the network's names and shapes."""
        parts = torch.split(weights, [each.numel() for each in self.parameters.values()], dim=1)
        return {
            name: part.view(len(weights), *parameter.shape)
            for (name, parameter), part in zip(self.parameters.items(), parts, strict=True)
        }

    def states(self) -> list[ModelState]:
        weights = to_arrays(self.named(self.weights))
        buffers = to_arrays(buffers_of(self.network))  # only a lone network has any
        masks = None if self.masks is None else self.masks.cpu().numpy()
        return [
            ModelState(
                {name: values[client, ...] for name, values in weights.items()},
                buffers,
                None if masks is None else masks[client],
            )
            for client in range(len(self.weights))
        ]


class BatchedStack(Stack):
    """For a network that `can_stack`: each layer is one batched product for all the clients."""

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.weights[: len(inputs)].detach().requires_grad_()
        named = self.named(weights)
        for name, layer in self.network.named_children():
            if isinstance(layer, nn.Linear):
                inputs = _linear(inputs, named[f"{name}.weight"], named.get(f"{name}.bias"))
            else:
                inputs = layer(inputs)
        return inputs, weights

    def gradient(self, objective: Tensor, weights: Tensor) -> Tensor:
        return torch.autograd.grad(objective, weights)[0]


class LoneStack(Stack):
    """One client of any network. It runs on the network's own parameters, as a plain loop would.

    Swapping other tensors in would break networks that alias, recompute or clamp their weights.
    """

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        for name, values in self.named(self.weights).items():
            self.parameters[name].detach().copy_(values[0])
        logits = self.network(inputs[0])
        weights = _flat(self.parameters.values())[None]
        self.weights.copy_(weights.detach())  # the forward pass may have changed them
        return logits[None], weights

    def gradient(self, objective: Tensor, weights: Tensor) -> Tensor:
        self.network.zero_grad()
        torch.autograd.backward(objective)
        return _flat(
            torch.zeros_like(each) if each.grad is None else each.grad.to_dense()
            for each in self.parameters.values()
        )[None]


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return inputs @ weight.mT if bias is None else torch.baddbmm(bias[:, None], inputs, weight.mT)
