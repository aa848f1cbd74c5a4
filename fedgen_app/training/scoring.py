"""Applying a model to rows, without training it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedgen_app.models.state import ModelState, load_state
from fedgen_app.training.batches import NUMBERS_AT_ONCE, Inputs
from fedgen_app.training.masks import apply_masks

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Score:
    loss: float
    accuracy: float

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> "Score":
        """A row of an unknown class counts as wrong, and has no loss."""
        loss = nn.functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
        known = int((labels >= 0).sum())
        correct = int((logits.argmax(dim=1) == labels).sum())
        return cls(loss.item() / max(known, 1), correct / len(labels))


class Scorer:
    """Loads `state` into `network`, and is good until something else is loaded there."""

    def __init__(self, network: nn.Module, feature_of: Tensor, state: ModelState) -> None:
        load_state(network, state)
        self.network = network.eval()
        self.feature_of = feature_of
        self.masks = None
        if state.masks is not None:
            self.masks = torch.tensor(state.masks, device=feature_of.device)[None]

    def logits(self, inputs: Inputs) -> Tensor:
        rows = max(1, min(ROWS_AT_ONCE, NUMBERS_AT_ONCE // inputs[:1].numel()))
        with torch.no_grad():
            chunks = (inputs[start : start + rows] for start in range(0, len(inputs), rows))
            return torch.cat([self.network(self._gated(chunk)) for chunk in chunks])

    def _gated(self, inputs: Tensor) -> Tensor:
        if self.masks is None:
            return inputs.clone()  # a network may change its input in place
        return apply_masks(inputs[None], self.masks, self.feature_of)[0]
