"""Fit a model to a new site's labelled rows. Nothing leaves the site."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from fedgen_app.common.arrays import Array
from fedgen_app.common.formatting import pluralize
from fedgen_app.datasets.table import select_rows
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.models.last_layer import LastLayer
from fedgen_app.models.wide_deep import WideDeep
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.classification import Classification
from fedgen_app.training.refit import Refit, RefitRows
from fedgen_app.training.scoring import chunk_size

CHANCE = 0.5  # of an AUC or a C-index
FOLDS, MIN_ROWS, MAX_ROWS = 5, 20, 20_000
MAX_NUMBERS = 2**23  # in the columns to fine-tune on, times the outputs


@dataclass(frozen=True)
class Fitted:
    model: SavedModel
    loss: float  # the mean, cross-validated
    facts: dict[str, Any]  # as in `summary.json`
    was_reversed: bool  # whether the model ranked the rows clearly worse than chance


def why_unfit(new: NewRows, rows: Array) -> str | None:
    """Return why these labelled rows cannot fit a model, or None."""
    task, labels = new.model.schema.task, new.table.labels[rows]
    targets = task.encode_targets(labels)
    known = labels[task.is_known(targets)] if labels.ndim > 1 else targets[task.is_known(targets)]
    if len(known) < MIN_ROWS:
        return f"it takes {pluralize(MIN_ROWS, 'labelled ' + new.model.reading.noun)}"
    is_constant = (known == known[0]).all() or (task.name == "survival" and not known[:, 1].any())
    return "the outcome is the same in all of them" if is_constant else None


def fit_to_site(model: SavedModel, new: NewRows, rows: Array) -> Fitted:
    """Recalibrate on these rows, and fine-tune if cross-validation clearly favours that."""
    task, table = model.schema.task, new.table
    targets = task.encode_targets(table.labels, table.latest)
    rows = rows[task.is_known(targets[rows])]
    layer = LastLayer.of(
        model.scorer.network, model.inputs(select_rows(table.columns, rows[:2]))[:]
    )
    width = _columns(model, layer, new, rows[:2]).shape[1] * task.outputs
    count = min(len(rows), MAX_ROWS, max(MAX_NUMBERS // max(width, 1), 10 * MIN_ROWS))
    rows = rows[np.arange(count) * len(rows) // count]
    targets, outputs = targets[rows], model.logits(select_rows(table.columns, rows)).astype(float)
    own, margins = np.split(outputs, [task.outputs], axis=1)
    columns = _columns(model, layer, new, rows)
    # Hidden units have no scale of their own, and the penalty needs one.
    unit = (
        1 if isinstance(model.scorer.network, WideDeep) or not width else columns.std(0).max() or 1
    )
    information = min(new.separate_examples / count, 1)
    site = RefitRows(task, own, columns / unit, targets, information)
    found = site.cross_validate(_folds(new, rows, task.stratify(targets)))
    refit = found.refit
    fitted = _refitted(model, refit)
    if layer and refit.weights is not None:
        fitted = replace(
            fitted, state=layer.moved(fitted.state, refit.weights / unit / _gain(fitted))
        )
    counts = [
        task.counts(each, targets, None) for each in (outputs, np.hstack([found.outputs, margins]))
    ]
    if task.has_intervals and (calibration := fitted.state.calibration) is not None:
        measured = task.recalibrate(counts[1], calibration)
        assert measured is not None
        parts = calibration[:, : task.outputs], measured[:, task.outputs :]
        fitted = replace(fitted, state=fitted.state.calibrated(np.hstack(parts)))
    is_mean = task.has_intervals and not task.reads_latest  # which the absolute error misjudges
    metric = "brier" if task.has_classes else "rmse" if is_mean else task.score_name
    before, after = (task.metrics(each)[metric] for each in counts)
    facts = {"rows": count, "slope": refit.slope, "fine_tuned": refit.weights is not None}
    facts |= {"metric": metric, "before": before, "after": after}  # type: ignore[dict-item]
    interval = not task.has_intervals and task.metrics(counts[0])[f"{task.headline_name}_interval"]
    return Fitted(
        fitted, float(found.losses.mean()), facts, bool(interval and interval[1] < CHANCE)
    )


def _columns(model: SavedModel, layer: LastLayer | None, new: NewRows, rows: Array) -> Array:
    if not layer:
        return np.empty((len(rows), 0))
    inputs = model.inputs(select_rows(new.table.columns, rows))
    step = chunk_size(inputs[:1])
    chunks = (model.scorer.gated(inputs[at : at + step]) for at in range(0, len(rows), step))
    return np.concatenate([*map(layer.columns, chunks)], dtype=float)


def _folds(new: NewRows, rows: Array, strata: Array) -> Array:
    """Keep a person's rows in one fold, and neighbouring rows too, as those may be alike."""
    people = new.people
    if people is not None and len((codes := np.unique_inverse(people[rows])).values) >= FOLDS:
        return codes.inverse_indices % FOLDS
    folds = np.arange(len(rows)) * FOLDS // len(rows)
    for each in np.unique(strata) if new.model.reading.noun == "row" else ():
        count = np.count_nonzero(strata == each)
        folds[strata == each] = np.arange(count) * FOLDS // count
    return folds


def _calibration(model: SavedModel) -> Array:
    stored, width = model.state.calibration, model.schema.task.outputs
    return np.array([np.ones(width), np.zeros(width)]) if stored is None else stored.astype(float)


def _gain(model: SavedModel) -> Array:
    """Return the factors between the network's outputs and the model's."""
    scale = model.adaptation.scale if model.adaptation and model.adaptation.tables else 1
    gain = scale * _calibration(model)[0, : model.schema.task.outputs]
    return np.where(gain, gain, np.inf)


def _refitted(model: SavedModel, refit: Refit) -> SavedModel:
    """Fold the slope and the intercept into the model's last step."""
    task, slope, intercept = model.schema.task, refit.slope, refit.intercept
    if model.is_threshold_tuned and model.threshold and isinstance(task, Classification):
        # The same rows stay above it, so it keeps the sensitivity that it was tuned for.
        positive = task.positive or 0
        moved = slope * logit(model.threshold) + refit.shift[positive] - refit.shift[1 - positive]
        model = replace(model, threshold=float(expit(moved)))
    if (adaptation := model.adaptation) and adaptation.tables:
        tables = {name: slope * np.array(each) for name, each in adaptation.tables.items()}
        tables[next(iter(tables))] += intercept
        lists = {name: each.tolist() for name, each in tables.items()}
        return replace(
            model, adaptation=replace(adaptation, tables=lists, scale=slope * adaptation.scale)
        )
    calibration = _calibration(model)
    calibration[:, : task.outputs] *= slope
    calibration[1, : task.outputs] += intercept
    return replace(model, state=model.state.calibrated(calibration))
