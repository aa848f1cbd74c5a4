"""Train the model again without the features that may be unknown, or mislead, at a new site.

Each is a run of its own, in a folder inside the main run's, so it resumes as that does. The model
without leaks stands in when they are empty. `fedgen adapt` builds on the one without unverified
features too.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fedgen_app.audit.advice import undecided
from fedgen_app.audit.reasons import LEAK, SHORTCUT, UNVERIFIED
from fedgen_app.common.formatting import join_limited
from fedgen_app.models.state import CLOSED
from fedgen_app.results.adaptation import Doubt
from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.folder import WITHOUT_LEAKS, WITHOUT_UNVERIFIED, RunFolder
from fedgen_app.results.saved_model import ReducedModel
from fedgen_app.server import summary
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.model_training import ModelTraining

# What a model must reach, at held-out sites or else on validation rows, to beat the baseline.
BASELINES, MARGINS = (
    {"auc": 0.5, "c_index": 0.5, "r2": 0},
    {"auc": 0.05, "c_index": 0.05, "r2": 0.02},
)
OFTEN_EMPTY = 0.02
NAMES_SHOWN = 8
Train = Callable[[RunFederation, ModelTraining], None]


def train_reduced_models(run: RunFederation, train: Train) -> dict[str, Any] | None:
    """Give the run its reduced models. Return the scores without leaks, if there are any."""
    features = run.folder.audited_features()
    audited = {name: entry for name, entry in features.items() if not entry["named_in"]}
    kept = {name: entry for name, entry in audited.items() if not entry["masked"]}
    leaks = undecided(features, LEAK)
    unverified = [name for name in kept if kept[name]["reference"] and name not in leaks]
    if not features or ((leaks or unverified) and not run.settings.evaluation.reduced_models):
        return None
    run.reduced["doubts"] = [
        Doubt(name, **entry["reference"] or {}, near_copies=entry["near_copies"])
        for name, entry in audited.items()
        if entry["verdict"] in (SHORTCUT, UNVERIFIED) or name in leaks
    ]
    scores: dict[str, Any] | None = None
    in_use = len(run.schema.names) - len(run.delivered.suppressed)
    if 0 < len(leaks) < in_use:
        reduced, training = _train_without(run, leaks, WITHOUT_LEAKS, train)
        filled = [name for name in leaks if kept[name]["leak"]["empty"] < OFTEN_EMPTY]
        model = replace(_describe(reduced, training, leaks), always_filled=filled)
        run.reduced["without_leaks"] = model
        scores = {"features": leaks, "beats_baseline": model.beats_baseline}
        scores |= _test(reduced, training)
    if unverified and len(names := [*leaks, *unverified]) < in_use:
        reduced, training = _train_without(run, names, WITHOUT_UNVERIFIED, train)
        run.reduced["without_unverified"] = _describe(reduced, training, names)
    return scores


def _train_without(
    run: RunFederation, names: list[str], subfolder: str, train: Train
) -> tuple[RunFederation, ModelTraining]:
    folder, given = RunFolder(run.path / subfolder), run.settings
    # Only intervals need folds, unless the scores are to be shown.
    has_folds = subfolder == WITHOUT_LEAKS or not run.schema.task.has_classes
    evaluation = given.evaluation.model_copy(update={"folds": given.evaluation.folds * has_folds})
    changes = {"strategy": given.global_strategy, "evaluation": evaluation}
    settings, masks = given.model_copy(update=changes), run.progress.state.masks
    if folder.checkpoint.exists():
        progress = replace(Checkpoint.read(folder.checkpoint), settings=settings)
    else:
        assert masks is not None
        state = run.initial_model(np.where(np.isin(run.schema.names, names), CLOSED, masks))
        shared: dict[str, Any] = {"schema": run.schema, "stacking": run.progress.stacking}
        earlier = run.earlier and getattr(run.earlier, subfolder.replace("-", "_"))
        if run.earlier and earlier and {*earlier.features} == {*names} and run.progress.lineage:
            folder.path.mkdir(exist_ok=True)
            run.earlier.reduced(earlier).write(folder.earlier)
            shared["lineage"] = replace(run.progress.lineage, expected=None)
        progress = Checkpoint(settings=settings, state=state, is_reduced=True, **shared)
    reduced = RunFederation(run.grid, progress, folder)
    training = ModelTraining(reduced, progress)
    if not progress.outcome:
        run.show("", f"Training again without {join_limited(names, NAMES_SHOWN)}.")
        with folder.locked():
            folder.truncate_metrics(max(len(progress.seconds) - 1, 0))
            train(reduced, training)
    reduced.delivered.write(folder.model)
    return reduced, training


def _describe(reduced: RunFederation, training: ModelTraining, names: list[str]) -> ReducedModel:
    model, task, outcome = reduced.delivered, reduced.schema.task, reduced.progress.outcome
    assert outcome
    name = task.headline_name
    if outcome.expected and outcome.expected["metric"] == name:
        score = outcome.expected["score"]
    else:
        counts = training.loop.count_validation(len(reduced.progress.seconds), model.state)
        metrics = task.metrics(task.total(counts)) if counts else {}
        score, interval = metrics.get(name), metrics.get(f"{name}_interval")
        score = interval[0] if interval and interval[0] <= BASELINES[name] else score
    beats_baseline = score is None or bool(score >= BASELINES[name] + MARGINS[name])
    return ReducedModel(names, model.state, model.threshold, beats_baseline)


def _test(reduced: RunFederation, training: ModelTraining) -> dict[str, Any]:
    model, task, outcome = reduced.delivered, reduced.schema.task, reduced.progress.outcome
    assert outcome
    tested = training.loop.test(len(reduced.progress.seconds), model.state, model.threshold)
    parts = summary.scored_sites(reduced, tested)
    metrics = task.metrics(task.total(parts), parts) if parts else {}
    scores = {f"test_{name}": metrics.get(name) for name in task.metric_names}
    return scores | {"expected_at_new_site": outcome.expected}
