"""Hold many clients' copies of one network as a single `[clients, parameters]` tensor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from fedgen_app.models.state import ModelState, buffers_of, load_state, to_arrays, weights_of
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import Batch
from fedgen_app.training.layers import stacked_forward
from fedgen_app.training.objectives import Step, Term, mean_loss
from fedgen_app.training.optimizers import OPTIMIZERS, FusedAdam

# Vector instructions round the leftover at a tensor's end differently, so no client has one.
ALIGNMENT = 32


class Stack(ABC):
    """A stack holds a copy of `start` for each client, padded with a few unused zeros."""

    optimizers = OPTIMIZERS | {"adam": FusedAdam}
    weights: Tensor
    masks: Tensor | None = None

    def __init__(self, network: nn.Module, start: ModelState, task: Task) -> None:
        self.network = network.train()
        self.start, self.task = start, task
        self.parameters = weights_of(network)
        self._sizes = [each.numel() for each in self.parameters.values()]
        first = next(iter(self.parameters.values()))
        self._padding = first.new_zeros(-sum(self._sizes) % ALIGNMENT)
        self.global_weights = self._load_flat(start)

    def fill(self, own_states: Sequence[ModelState | None]) -> None:
        """Start new clients, each from its own state if it has one, or else from `start`."""
        self.weights = self.global_weights.repeat(len(own_states), 1)
        if self.start.masks is not None:
            self.masks = self.weights.new_tensor(self.start.masks).repeat(len(own_states), 1)
        for client, state in enumerate(own_states):
            if state:
                self.weights[client] = self._load_flat(state)

    @abstractmethod
    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        """Return each active client's task loss, and the gradient of that plus the `terms`."""

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        """Return views of `[clients, parameters]` under the network's names and shapes."""
        parts = weights.split_with_sizes([*self._sizes, len(self._padding)], dim=1)
        pairs = zip(self.parameters.items(), parts, strict=False)  # the last part is the padding
        return {name: part.view(len(weights), *each.shape) for (name, each), part in pairs}

    def states(self) -> list[ModelState]:
        weights = {name: each.numpy() for name, each in self.named(self.weights.cpu()).items()}
        buffers = self.start.buffers and to_arrays(buffers_of(self.network))  # of a single client
        masks = None if self.masks is None else self.masks.cpu().numpy()
        return [
            ModelState(
                {name: values[client, ...] for name, values in weights.items()},
                buffers,
                None if masks is None else masks[client],
            )
            for client in range(len(self.weights))
        ]

    def _step(self, logits: Tensor, batch: Batch, weights: Tensor) -> Step:
        rows = batch.targets, batch.valid, batch.row_weights
        return Step(self.task, logits, *rows, weights, self.named, self.global_weights)

    def _load_flat(self, state: ModelState) -> Tensor:
        load_state(self.network, state)
        return self._flat(self.parameters.values()).detach()

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([*(tensor.flatten() for tensor in tensors), self._padding])


class BatchedStack(Stack):
    """Each layer is one batched product for all the clients. The network must pass `can_stack`."""

    optimizers = OPTIMIZERS  # the published results and stored runs have their rounding

    def __init__(self, network: nn.Module, start: ModelState, task: Task) -> None:
        super().__init__(network, start, task)
        self._forward = stacked_forward(network)

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        weights = self.weights[: len(batch.inputs)].detach().requires_grad_()
        logits = self._forward(self.named(weights), batch.inputs)
        loss, objective = _losses(self._step(logits, batch, weights), terms)
        return loss, torch.autograd.grad(objective, weights)[0]


class SingleStack(Stack):
    """This trains one client of any network, on the network's own parameters.

    Swapping other tensors in would break networks that alias, recompute or clamp their weights.
    """

    def fill(self, own_states: Sequence[ModelState | None]) -> None:
        if self.start.buffers:  # the last client has changed them
            load_state(self.network, self.start)
        super().fill(own_states)
        self._views = [each[0] for each in self.named(self.weights).values()]

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        parameters = list(self.parameters.values())
        with torch.no_grad():
            for parameter, values in zip(parameters, self._views, strict=True):
                parameter.copy_(values)
                parameter.grad = None
        logits = self.network(batch.inputs[0])
        weights = self._flat(parameters)[None]
        self.weights.copy_(weights.detach())  # the forward pass may have changed them
        loss, objective = _losses(self._step(logits[None], batch, weights), terms)
        torch.autograd.backward(objective)
        grads = (torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in parameters)
        return loss, self._flat(grads)[None]


def _losses(step: Step, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
    """Return each client's task loss, and the total objective to minimise."""
    loss = mean_loss(step)
    return loss.detach(), sum((term(step) for term in terms), start=loss).sum()
