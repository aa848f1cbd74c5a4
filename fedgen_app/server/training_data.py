"""Describe the data for the model card, from what the sites sent to agree the schema."""

from typing import Any

import numpy as np

from fedgen_app.datasets.differences.reference import Reference
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.features.numeric import Number
from fedgen_app.datasets.features.robust import MAX_BINS
from fedgen_app.server.federation import RunFederation
from fedgen_app.tasks.classification import Classification

VALUES_KEPT = 4


def describe_data(run: RunFederation) -> dict[str, Any]:
    """Return the summary's `data`. Under differential privacy no site has said how large it is."""
    schema, task, is_private = run.schema, run.schema.task, bool(run.settings.privacy.epsilon)
    types, references = {each.name: each.type for each in schema.plan.columns}, schema.references
    clients = sorted(run.grid.clients.values(), key=lambda each: each.name)
    all_compared = all(run.grid.policy_of(name).release_checks for name in run.grid.training)
    features = {}
    for feature in schema.latest_features or schema.features:
        kind, reference = types.get(feature.name), references.columns.get(feature.name, Reference())
        features[feature.name] = {
            "type": feature.kind if feature.kind in ("signal", "events") else kind or feature.kind,
            "missing": reference.missing,
            "most_missing": reference.most_missing
            if all_compared and reference.missing is not None
            else None,
            "quartiles": _quartiles(reference, kind == "log")
            if kind in ("number", "log")
            else None,
            "shares": _shares(feature, kind == "boolean"),
        }
    class_rows = task.class_rows if isinstance(task, Classification) else []
    return {
        "training_rows": task.training_rows,
        "class_rows": dict(zip(task.classes, class_rows, strict=False)) or None,
        "label_quartiles": references.label and _quartiles(references.label),
        "inputs": schema.row_shape[-1],
        "sites": {
            each.name: {"unseen": each.held_out, "rows": None if is_private else dict(each.rows)}
            for each in clients
        },
        "features": features,
    }


def _quartiles(reference: Reference, is_logarithm: bool = False) -> list[float] | None:
    if len(reference.quantiles) != MAX_BINS - 1:
        return None
    values = np.array(reference.quantiles[1::2])
    return list((np.sign(values) * np.expm1(np.abs(values)) if is_logarithm else values).tolist())


def _shares(feature: Any, is_boolean: bool) -> dict[str, float] | None:
    """Return the commonest values' shares of the rows."""
    if isinstance(feature, Number):
        mean, present = feature.mean[0], 1 - feature.marks_missing * feature.mean[-1]
        # Only zeros and ones have this variance.
        is_binary = 0 < mean < 1 and np.isclose(feature.scale[0] ** 2, mean * (1 - mean))
        return {"yes" if is_boolean else "1": mean * present} if is_boolean or is_binary else None
    if not isinstance(feature, Category) or feature.is_hashed:
        return None
    shares = {name: share for name, share in zip(feature.values, feature.mean, strict=True) if name}
    return {name: shares[name] for name in sorted(shares, key=lambda n: -shares[n])[:VALUES_KEPT]}
