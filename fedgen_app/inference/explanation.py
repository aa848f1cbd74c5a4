"""Explain predictions by each feature's contribution to the model's output."""

import numpy as np
import torch

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.datasets.table import select_rows
from fedgen_app.inference import fallback
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.training.attribution import Attribution

ROWS_FOR_RELIANCE = 1000


def explanation_columns(model: SavedModel, new: NewRows, rows: Array, outputs: Array) -> Arrays:
    """Return the columns that `--explain` adds for these rows, whose outputs are given."""
    contributions, base, output = _attribute(model, new, rows, outputs)
    if model.reading.derive == "ever":  # what has happened is known, and owes nothing to a feature
        is_known = model.schema.task.encode_targets(new.table.labels[rows]) >= 0
        contributions[is_known] = 0
        base[is_known] = output[is_known] = _explained(model, outputs[is_known])
    names = (f"contribution_{name}" for name in model.schema.names)
    return dict(zip(names, contributions.T, strict=True)) | {
        "base_value": base,
        "model_output": output,
    }


def reliance(new: NewRows) -> dict[str, float]:
    """Return each feature's share of the absolute contributions, over a sample of the rows."""
    sizes, stride = np.zeros(len(new.model.schema.names)), -(-len(new.table) // ROWS_FOR_RELIANCE)
    for model, own in fallback.models_by_row(new):
        if len(rows := own[own % stride == 0]):
            outputs = model.logits(select_rows(new.table.columns, rows))
            sizes += np.abs(_attribute(model, new, rows, outputs).contributions).sum(axis=0)
    return dict(zip(new.model.schema.names, (sizes / (sizes.sum() or 1)).tolist(), strict=True))


def _explained(model: SavedModel, outputs: Array) -> Array:
    task = model.schema.task
    given = outputs, task.explained_classes(outputs, model.threshold), np.zeros(len(outputs))
    return task.explained_output(*map(torch.from_numpy, given)).numpy()


def _attribute(model: SavedModel, new: NewRows, rows: Array, outputs: Array) -> Attribution:
    task, inputs = model.schema.task, model.inputs(select_rows(new.table.columns, rows))
    latest = None if new.latest is None else task.encode_forecasts(new.latest[rows])
    return model.explainer.explain(inputs, task.explained_classes(outputs, model.threshold), latest)
