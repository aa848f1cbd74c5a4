"""The stack for linear layers with ReLUs between them, differentiated by hand.

Signals are `[clients, units, batch]`: products are fastest that way round, and a softmax over few
classes still fills the processor's vectors.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedgen_app.models.state import ModelState
from fedgen_app.training.batches import Batch
from fedgen_app.training.objectives import Term
from fedgen_app.training.stack import Stack

through_relu = torch.ops.aten.threshold_backward.default


class FusedStack(Stack):
    def fill(self, own_states: Sequence[ModelState | None]) -> None:
        super().fill(own_states)
        self._gradient = torch.empty_like(self.weights)
        self._narrow(len(own_states))
        self._classes = torch.arange(self._layers[-1][1].shape[1], device=self.weights.device)[
            :, None
        ]

    def differentiate(self, batch: Batch, terms: Sequence[Term]) -> tuple[Tensor, Tensor]:
        if batch.inputs.shape[0] != self._gradient.shape[0]:
            self._narrow(len(batch.inputs))
        *hidden, (last_weight, last_bias) = self._layers
        signals = [batch.inputs.mT]
        for weight, bias in hidden:
            signals.append(torch.baddbmm(bias, weight, signals[-1]).relu_())
        logits = torch.baddbmm(last_bias, last_weight, signals[-1])

        # One-hot, as a repeatable scatter is slow on a GPU.
        is_label, shares = batch.targets.unsqueeze(1) == self._classes, batch.shares.unsqueeze(1)
        log_probabilities, at_label = logits.log_softmax(dim=1), is_label * -shares
        loss = (log_probabilities * at_label).sum(dim=(1, 2))
        probabilities = log_probabilities.exp_()
        slope = (probabilities * shares).add_(at_label)
        step = self._step(logits.mT, batch, self._active)
        for term in terms:
            term.add_to_logits(step, probabilities, is_label, slope)

        parts = [self._unused_rows]
        for weight, _ in reversed(self._layers):
            signal = signals.pop()
            parts += [slope.sum(dim=2), torch.bmm(slope, signal.mT).flatten(1)]
            if signals:  # the inputs need no gradient
                slope = through_relu(torch.bmm(weight.mT, slope), signal, 0)
        torch.cat(parts[::-1], dim=1, out=self._gradient)
        for term in terms:
            term.add_to_weights(step, self._gradient)
        return loss, self._gradient

    def _narrow(self, clients: int) -> None:
        """To those that have steps left."""
        self._active, self._gradient = self.weights[:clients], self._gradient[:clients]
        self._unused_rows = self._unused.repeat(clients, 1)
        views = list(self.named(self._active).values())
        self._layers = [
            (weight, bias[..., None]) for weight, bias in zip(views[::2], views[1::2], strict=True)
        ]
