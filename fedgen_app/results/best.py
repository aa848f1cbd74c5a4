"""The round whose model did best on the training sites' validation rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import InstanceOf

from fedgen_app.models.state import ModelState
from fedgen_app.results.saved_model import SavedModel


@dataclass(frozen=True)
class Best:
    round: int
    score: float
    loss: float
    suppressed: list[str]
    state: InstanceOf[ModelState]


def better(
    best: Best | None, number: int, model: SavedModel, validation: Mapping[str, Any]
) -> Best | None:
    """Return the better of `best` and the model of round `number`.

    Validation rewards shortcuts, so a round from before a mask closed no longer counts.
    """
    if best and best.suppressed != model.suppressed:
        best = None
    if not validation:
        return best
    score = validation[model.schema.task.score_name]
    latest = Best(number, score, validation["loss"], model.suppressed, model.state)
    return max(best or latest, latest, key=lambda each: (each.score, -each.loss))
