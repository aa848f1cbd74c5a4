"""Applying a model to rows, without training it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedgen_app.models.state import ModelState, load_state
from fedgen_app.training.batches import Rows
from fedgen_app.training.masks import apply_masks

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Score:
    loss: float
    accuracy: float


class Scorer:
    """Loads `state` into `network`, and is good until something else is loaded there."""

    def __init__(self, network: nn.Module, feature_of: Tensor, state: ModelState) -> None:
        load_state(network, state)
        self.network = network.eval()
        self.feature_of = feature_of
        self.masks = None
        if state.masks is not None:
            self.masks = torch.tensor(state.masks, device=feature_of.device)[None]

    def logits(self, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            chunks = torch.split(inputs, ROWS_AT_ONCE)
            return torch.cat([self.network(self._gated(chunk)) for chunk in chunks])

    def score(self, rows: Rows) -> Score:
        """A row of an unknown class counts as wrong, and has no loss."""
        logits = self.logits(rows.inputs)
        loss = nn.functional.cross_entropy(logits, rows.labels, ignore_index=-1, reduction="sum")
        known = int((rows.labels >= 0).sum())
        correct = int((logits.argmax(dim=1) == rows.labels).sum())
        return Score(loss.item() / max(known, 1), correct / len(rows))

    def _gated(self, inputs: Tensor) -> Tensor:
        if self.masks is None:
            return inputs.clone()  # a network may change its input in place
        return apply_masks(inputs[None], self.masks, self.feature_of)[0]
