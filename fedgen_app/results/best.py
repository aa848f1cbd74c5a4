"""The round whose model did best on the training sites' validation rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fedgen_app.models.state import ModelState


@dataclass(frozen=True)
class Best:
    round: int
    accuracy: float
    loss: float
    suppressed: list[str]
    state: ModelState


def better(
    best: Best | None,
    number: int,
    state: ModelState,
    suppressed: list[str],
    validation: Mapping[str, Any],
) -> Best | None:
    """Validation rewards shortcuts, so a round from before a mask closed no longer counts."""
    if best and best.suppressed != suppressed:
        best = None
    if not validation:
        return best
    latest = Best(number, validation["accuracy"], validation["loss"], suppressed, state)
    return max(best or latest, latest, key=lambda each: (each.accuracy, -each.loss))
