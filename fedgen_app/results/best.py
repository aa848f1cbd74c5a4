"""Track the round whose model did best on the training sites' validation rows."""

from dataclasses import dataclass

from pydantic import InstanceOf

from fedgen_app.models.state import ModelState
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.base import Metrics


@dataclass(frozen=True)
class Best:
    round: int
    score: float
    loss: float
    suppressed: list[str]
    state: InstanceOf[ModelState]


def update_best(best: Best | None, number: int, model: SavedModel, metrics: Metrics) -> Best | None:
    """Return the better of `best` and round `number`, by their validation metrics.

    Validation rewards shortcuts, so a round from before a mask closed no longer counts.
    """
    if best and best.suppressed != model.suppressed:
        best = None
    if not metrics:
        return best
    score = metrics[model.schema.task.score_name]
    latest = Best(number, score, metrics["loss"], model.suppressed, model.state)
    return max(best or latest, latest, key=lambda each: (each.score, -each.loss))
