"""Train a stack of linear layers and ReLUs, or of `wide-deep`, with hand-written gradients.

Activations are `[clients, units, batch]`: products are fastest that way round, and a softmax over
few classes still fills the processor's vectors. Those that dropout multiplies are transposed views,
so that they lie in memory as its masks do.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedgen_app.models.state import ModelState
from fedgen_app.models.wide_deep import ADDITIVE, INPUT_SCALE, WideDeep
from fedgen_app.training.batches import Batch
from fedgen_app.training.objectives import Step, Term
from fedgen_app.training.stack import Stack

relu_backward = torch.ops.aten.threshold_backward.grad_input


class FusedStack(Stack):
    def fill(self, starts: Sequence[ModelState], states: Sequence[ModelState]) -> None:
        super().fill(starts, states)
        self._gradient = torch.empty_like(self.weights)
        self._narrow(len(states))
        if isinstance(self.network, WideDeep):
            additive, input_scale = (
                self.weights.new_tensor(np.array([each.buffers[name] for each in states]))
                for name in (ADDITIVE, INPUT_SCALE)
            )
            self._additive = additive[:, :-1].mT.contiguous(), additive[:, -1, :, None]
            self._input_scale = input_scale[:, None]
        _, last_bias = self._layers[-1]
        self._classes = torch.arange(last_bias.shape[1], device=self.weights.device)[:, None]

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        if (clients := batch.inputs.shape[0]) != self._gradient.shape[0]:
            self._narrow(clients)
        *hidden, (last_weight, last_bias) = self._layers
        if isinstance(network := self.network, WideDeep) and batch.offsets is not None:
            basis, (slopes, intercepts) = network.basis(batch.inputs), self._additive
            last_bias = torch.baddbmm(last_bias + intercepts[:clients], slopes[:clients], basis.mT)
            values = basis.mul_(self._input_scale[:clients]).mul_(network.dropout(0, batch.offsets))
            activations, scale = [values.mT], 1 / (1 - network.hidden_dropout)
            for depth, (weight, bias) in enumerate(hidden, 1):
                values = torch.baddbmm(bias.mT, values, weight.mT).relu_()
                activations.append(values.mul_(network.dropout(depth, batch.offsets)).mT)
        else:
            activations, scale = [batch.inputs.mT], 1
            for weight, bias in hidden:
                activations.append(torch.baddbmm(bias, weight, activations[-1]).relu_())
        logits = torch.baddbmm(last_bias, last_weight, activations[-1])

        step = self._step(logits.mT, batch, self._active)
        by_outputs = self._cross_entropy if self.task.has_classes else self._task_loss
        loss, delta = by_outputs(step, batch.loss_weights.unsqueeze(1), terms)

        parts = [self._padding_rows]
        for weight, _ in reversed(self._layers):
            activation = activations.pop()
            parts += [delta.sum(dim=2), torch.bmm(delta, activation.mT).flatten(1)]
            if activations:  # the inputs need no gradient
                delta = _backward(delta, weight, activation, scale)
        torch.cat(parts[::-1], dim=1, out=self._gradient)
        for term in terms:
            term.add_to_weights(step, self._gradient)
        return loss, self._gradient

    def _cross_entropy(
        self, step: Step, weights: Tensor, terms: Sequence[Term]
    ) -> tuple[Tensor, Tensor]:
        """Return each client's loss, and the objective's gradient by the outputs."""
        # One-hot, as a deterministic scatter is slow on a GPU.
        is_label = step.targets.unsqueeze(1) == self._classes
        log_probabilities, at_label = step.logits.mT.log_softmax(dim=1), is_label * -weights
        loss = (log_probabilities * at_label).sum(dim=(1, 2))
        probabilities = log_probabilities.exp_()
        delta = (probabilities * weights).add_(at_label)
        for term in terms:
            term.add_to_logits(step, probabilities, is_label, delta)
        return loss, delta

    def _task_loss(
        self, step: Step, weights: Tensor, terms: Sequence[Term]
    ) -> tuple[Tensor, Tensor]:
        losses, slopes = step.losses_and_slopes()
        delta = slopes.mT * weights
        for term in terms:
            term.add_to_outputs(step, slopes, delta)
        return (losses * weights[:, 0]).sum(dim=1), delta

    def _narrow(self, clients: int) -> None:
        """Keep only the first `clients`, which still have steps left."""
        self._active, self._gradient = self.weights[:clients], self._gradient[:clients]
        self._padding_rows = self._padding.repeat(clients, 1)
        views = list(self.named(self._active).values())
        pairs = zip(views[::2], views[1::2], strict=True)
        self._layers = [(weight, bias[..., None]) for weight, bias in pairs]


def _backward(delta: Tensor, weight: Tensor, inputs: Tensor, scale: float) -> Tensor:
    """Return the gradient before the ReLU that gave a layer its `inputs`, laid out as they are."""
    if inputs.is_contiguous():
        product = torch.baddbmm(inputs, weight.mT, delta, beta=0, alpha=scale)
    else:
        product = torch.baddbmm(inputs.mT, delta.mT, weight, beta=0, alpha=scale).mT
    masked: Tensor = relu_backward(product, inputs, 0, grad_input=product)
    return masked
