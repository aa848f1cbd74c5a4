"""Many clients' copies of one network, held as a single `[clients, parameters]` tensor."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from fedgen_app.models.state import ModelState, buffers_of, load_state, to_arrays, weights_of
from fedgen_app.tasks.base import Task
from fedgen_app.training.batches import Batch
from fedgen_app.training.layers import stacked_twin
from fedgen_app.training.objectives import Step, Term, mean_loss
from fedgen_app.training.optimizers import OPTIMIZERS, FusedAdam

# Vector instructions round the leftover at a tensor's end differently, so no client has one.
ROUNDED_UP_TO = 32


class Stack(ABC):
    """Copies of `start`, one for each client. A client's weights end in a few unused zeros."""

    optimizers = OPTIMIZERS | {"adam": FusedAdam}
    weights: Tensor
    masks: Tensor | None = None

    def __init__(self, network: nn.Module, start: ModelState, task: Task) -> None:
        self.network = network.train()
        self.start, self.task = start, task
        self.parameters = weights_of(network)
        self._sizes = [each.numel() for each in self.parameters.values()]
        self._unused = next(iter(self.parameters.values())).new_zeros(
            -sum(self._sizes) % ROUNDED_UP_TO
        )
        self.received = self._loaded(start)

    def fill(self, own_states: Sequence[ModelState | None]) -> None:
        """With new clients. Some may go on from weights of their own, in place of `received`."""
        self.weights = self.received.repeat(len(own_states), 1)
        if self.start.masks is not None:
            self.masks = self.weights.new_tensor(self.start.masks).repeat(len(own_states), 1)
        for client, state in enumerate(own_states):
            if state:
                self.weights[client] = self._loaded(state)

    @abstractmethod
    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        """For the batch's clients: the task's loss, and the gradient of that plus the `terms`."""

    def named(self, weights: Tensor) -> dict[str, Tensor]:
        """Views of `[clients, parameters]` under the network's names and shapes."""
        parts = weights.split_with_sizes([*self._sizes, len(self._unused)], dim=1)
        return {
            name: part.view(len(weights), *parameter.shape)
            for (name, parameter), part in zip(self.parameters.items(), parts, strict=False)
        }

    def states(self) -> list[ModelState]:
        weights = {name: each.numpy() for name, each in self.named(self.weights.cpu()).items()}
        buffers = self.start.buffers and to_arrays(buffers_of(self.network))  # of a lone network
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
        _, targets, real, row_weights, _ = batch
        return Step(
            self.task, logits, targets, real, row_weights, weights, self.named, self.received
        )

    def _loaded(self, state: ModelState) -> Tensor:
        load_state(self.network, state)
        return self._flat(self.parameters.values()).detach()

    def _flat(self, tensors: Iterable[Tensor]) -> Tensor:
        return torch.cat([*(tensor.flatten() for tensor in tensors), self._unused])


class BatchedStack(Stack):
    """For a network that `can_stack`: each layer is one batched product for all the clients."""

    optimizers = OPTIMIZERS  # the published figures and stored runs have their rounding

    def __init__(self, network: nn.Module, start: ModelState, task: Task) -> None:
        super().__init__(network, start, task)
        self._twin = stacked_twin(network)

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        weights = self.weights[: len(batch.inputs)].detach().requires_grad_()
        logits = self._twin(self.named(weights), batch.inputs)
        loss, objective = _losses(self._step(logits, batch, weights), terms)
        return loss, torch.autograd.grad(objective, weights)[0]


class SingleStack(Stack):
    """One client of any network. It runs on the network's own parameters, as a plain loop would.

    Swapping other tensors in would break networks that alias, recompute or clamp their weights.
    """

    def fill(self, own_states: Sequence[ModelState | None]) -> None:
        if self.start.buffers:  # the last client has changed them
            load_state(self.network, self.start)
        super().fill(own_states)
        self._own = [each[0] for each in self.named(self.weights).values()]

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        parameters = list(self.parameters.values())
        with torch.no_grad():
            for parameter, values in zip(parameters, self._own, strict=True):
                parameter.copy_(values)
                parameter.grad = None
        logits = self.network(batch.inputs[0])
        weights = self._flat(parameters)[None]
        self.weights.copy_(weights.detach())  # the forward pass may have changed them
        loss, objective = _losses(self._step(logits[None], batch, weights), terms)
        torch.autograd.backward(objective)
        return loss, self._flat(
            torch.zeros_like(each) if each.grad is None else each.grad.to_dense()
            for each in parameters
        )[None]


def _losses(step: Step, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
    """Each client's task's loss, and the sum that is to be minimised."""
    loss = mean_loss(step)
    return loss.detach(), sum((term(step) for term in terms), start=loss).sum()
