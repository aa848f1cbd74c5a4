"""After the last round, choose the round to deliver, and calibrate it and set its threshold."""

from functools import partial

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.metrics import metric_of
from fedgen_app.models.state import ModelState
from fedgen_app.results.checkpoint import Outcome
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.model_training import ModelTraining
from fedgen_app.server.site_folds import Estimate, SiteFolds, summarise

MAX_HARM = 0.01  # that the rounds may do at held-out sites, in the headline score


def decide_outcome(run: RunFederation, main: ModelTraining, folds: SiteFolds) -> None:
    """Set `progress.outcome`, from training and validation rows alone."""
    progress, recipe, rounds = run.progress, run.recipe, len(run.progress.seconds)
    task, validate = run.schema.task, partial(ModelTraining.validate_last, number=rounds)
    validation = folds.beside(partial(validate, main), validate, may_skip=True)
    outcome = Outcome(progress.chosen(progress)[0], validation.metrics)

    def count() -> Arrays | None:
        return _count_validation(run, main, progress.delivered) if recipe.recalibrates else None

    may_undo = recipe.exact_start and recipe.network == "wide-deep" and outcome.round > 0
    with_start = may_undo and run.settings.deliver == "best"
    counts, held_out, without_rounds = folds.count_held_out(count, with_start)
    outcome.expected, at_start = summarise(task, held_out), summarise(task, without_rounds)
    progress.outcome = outcome
    if outcome.expected and at_start and _memorises_sites(outcome.expected, at_start):
        before, after = (
            metric_of(e["metric"]).format(e["score"]) for e in (at_start, outcome.expected)
        )
        run.note(
            f"At held-out sites the rounds take the score from {before} to {after}. So round 0, "
            "the additive model, is delivered."
        )
        outcome.round, outcome.expected, held_out = 0, at_start, without_rounds
        counts = count()
    # Folds start afresh, so they stand for an update only once they have trained as long.
    is_ahead = bool(progress.lineage and (rounds < progress.lineage.rounds or not held_out))
    if progress.lineage and is_ahead:
        outcome.expected, held_out = progress.lineage.expected, []
    source = "validation-rows"
    if task.has_intervals and (sites := [each for fold in held_out for each in fold.values()]):
        counts, source = task.total(sites), "held-out-sites"
    if counts:
        current = progress.delivered.calibration
        calibration = task.recalibrate(counts, current)
        if calibration is not None and calibration is not current:
            if task.has_intervals and is_ahead and run.earlier:
                calibration = _no_narrower(calibration, run.earlier.state.calibration)
            outcome.calibration, outcome.calibrated_on = calibration.tolist(), source
    outcome.threshold = choose_threshold(run, main, progress.delivered)


def choose_threshold(run: RunFederation, main: ModelTraining, state: ModelState) -> float | None:
    """Return the decision threshold, tuned on validation rows if the settings ask for that."""
    if not isinstance(rule := run.settings.threshold, str | dict):
        return rule
    counts = _count_validation(run, main, state)
    threshold = run.schema.task.tune_threshold(counts, rule) if counts else None
    if threshold is None:
        unreached = (
            isinstance(rule, dict) and counts and run.schema.task.headline(counts) is not None
        )
        why = (
            "No threshold reaches the target on the validation rows"
            if unreached
            else "The validation rows lack a class"
        )
        run.note(f"{why}, so no threshold was chosen.")
    return threshold


def _count_validation(run: RunFederation, main: ModelTraining, state: ModelState) -> Arrays | None:
    counts = main.loop.count_validation(len(run.progress.seconds), state)
    return run.schema.task.total(counts) if counts else None


def _no_narrower(calibration: Array, earlier: Array | None) -> Array:
    """Keep the wider of each margin, as the earlier ones may come from held-out sites."""
    if earlier is None:
        return calibration
    return np.where(np.abs(earlier) > np.abs(calibration), earlier, calibration)


def _memorises_sites(trained: Estimate, start: Estimate) -> bool:
    is_comparable = (
        trained["metric"] == start["metric"] and not metric_of(start["metric"]).lower_is_better
    )
    return is_comparable and bool(trained["score"] < start["score"] - MAX_HARM)
