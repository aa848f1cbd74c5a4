"""Hold many clients' copies of one network as a single `[clients, parameters]` tensor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import ModelState, buffers_of, load_state, to_arrays, weights_of
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import Batch
from fedgen_app.training.layers import stacked_forward
from fedgen_app.training.objectives import Step, Term, mean_loss

# Vector instructions round the leftover at a tensor's end differently, so no client has one.
ALIGNMENT = 32


class Stack(ABC):
    """A stack holds a model for each client, padded with a few unused zeros.

    Only the fused stack can give its clients different buffers.
    """

    weights: Tensor
    masks: Tensor | None = None

    def __init__(self, network: nn.Module, task: Task) -> None:
        self.network, self.task = network.train(), task
        self.parameters = weights_of(network)
        self._sizes = [each.numel() for each in self.parameters.values()]
        first = next(iter(self.parameters.values()))
        self._padding = first.new_zeros(-sum(self._sizes) % ALIGNMENT)

    def fill(self, starts: Sequence[ModelState], states: Sequence[ModelState]) -> None:
        """Start new clients from `states`. `starts` are the global models that they were sent."""
        self._states = states
        load_state(self.network, states[0])
        self.weights = self.flatten([each.weights for each in states])
        is_shared = all(each is starts[0] for each in starts)
        self.global_weights = self.flatten([s.weights for s in starts[: 1 if is_shared else None]])
        if starts[0].masks is not None:
            self.masks = self.weights.new_tensor(np.array([each.masks for each in starts]))

    def flatten(self, by_client: Sequence[Arrays]) -> Tensor:
        """Lay out arrays as the weights are. One that is absent counts as zeros."""
        rows: dict[int, Tensor] = {}
        for arrays in by_client:
            if id(arrays) not in rows:
                rows[id(arrays)] = self._flat(
                    each.new_tensor(arrays[name]) if name in arrays else torch.zeros_like(each)
                    for name, each in self.parameters.items()
                )
        return torch.stack([rows[id(arrays)] for arrays in by_client])

    @abstractmethod
    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        """Return each active client's task loss, and the gradient of that plus the `terms`."""

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        """Return views of `[clients, parameters]` under the network's names and shapes."""
        parts = weights.split_with_sizes([*self._sizes, len(self._padding)], dim=1)
        pairs = zip(self.parameters.items(), parts, strict=False)  # the last part is the padding
        return {name: part.view(len(weights), *each.shape) for (name, each), part in pairs}

    def unflatten(self, flat: Tensor) -> list[Arrays]:
        named = {name: each.numpy() for name, each in self.named(flat.cpu()).items()}
        clients = range(flat.shape[0])
        return [{name: each[client, ...] for name, each in named.items()} for client in clients]

    def states(self) -> list[ModelState]:
        masks = [None] * len(self.weights) if self.masks is None else self.masks.cpu().numpy()
        trained = zip(self.unflatten(self.weights), self._states, masks, strict=True)
        changed = self._trained_buffers()
        return [ModelState(weights, old.buffers | changed, own) for weights, old, own in trained]

    def _trained_buffers(self) -> Arrays:
        return {}

    def _step(self, logits: Tensor, batch: Batch, weights: Tensor) -> Step:
        rows, anchors = (batch.targets, batch.valid, batch.row_weights), self.global_weights
        return Step(self.task, logits, *rows, weights, self.named, anchors[: len(weights)])

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([*(tensor.flatten() for tensor in tensors), self._padding])


class BatchedStack(Stack):
    """Each layer is one batched product for all the clients. The network must pass `can_stack`."""

    def fill(self, starts: Sequence[ModelState], states: Sequence[ModelState]) -> None:
        super().fill(starts, states)
        self._forward = stacked_forward(self.network)  # a copy, with these clients' buffers

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        weights = self.weights[: len(batch.inputs)].detach().requires_grad_()
        logits = self._forward(self.named(weights), *batch.arguments)
        loss, objective = _losses(self._step(logits, batch, weights), terms)
        return loss, torch.autograd.grad(objective, weights)[0]


class SingleStack(Stack):
    """This trains one client of any network, on the network's own parameters.

    Swapping other tensors in would break networks that alias, recompute or clamp their weights.
    """

    def fill(self, starts: Sequence[ModelState], states: Sequence[ModelState]) -> None:
        super().fill(starts, states)
        self._views = [each[0] for each in self.named(self.weights).values()]

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        parameters = list(self.parameters.values())
        with torch.no_grad():
            for parameter, values in zip(parameters, self._views, strict=True):
                parameter.copy_(values)
                parameter.grad = None
        logits = self.network(*(each[0] for each in batch.arguments))
        weights = self._flat(parameters)[None]
        self.weights.copy_(weights.detach())  # the forward pass may have changed them
        loss, objective = _losses(self._step(logits[None], batch, weights), terms)
        torch.autograd.backward(objective)
        grads = (torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in parameters)
        return loss, self._flat(grads)[None]

    def _trained_buffers(self) -> Arrays:
        return to_arrays(buffers_of(self.network))


def _losses(step: Step, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
    """Return each client's task loss, and the total objective to minimise."""
    loss = mean_loss(step)
    return loss.detach(), sum((term(step) for term in terms), start=loss).sum()
