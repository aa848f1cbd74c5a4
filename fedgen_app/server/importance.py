"""Describe each feature's importance and the shape of its effect, from sums over the sites."""

import re
from typing import Any

import numpy as np

from fedgen_app.builders.effect_bins import EffectBins, FeatureBins
from fedgen_app.common.arrays import Arrays
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import PERIODS, Date
from fedgen_app.datasets.schema import Schema
from fedgen_app.queries.training import CONTRIBUTIONS
from fedgen_app.server.federation import RunFederation
from fedgen_app.server.strategy_runner import ModelPayload
from fedgen_app.transport.exchange import ask

SHAPES_KEPT, DIGITS = 6, 4
NUMBER = re.compile(r"-?\d+(\.\d+)?")
EPOCH_YEAR = 1970


def feature_importance(run: RunFederation) -> dict[str, Any] | None:
    """Return the summary's `importance`, or None if there is nothing to show."""
    schema, grid, bins = run.schema, run.grid, EffectBins(run.schema)
    if len(schema.features) == 1 and not bins.features:
        return None
    request = ModelPayload.of(len(run.progress.seconds), run.delivered.state).content()
    sites = [name for name, node in grid.training.items() if grid.clients[node].may_have("train")]
    replies = ask(grid, CONTRIBUTIONS, dict.fromkeys(sites, request), shapes=bins.shapes)
    if not (parts := [*replies.totals.values()]):
        return None
    sums = {name: np.sum([each[name] for each in parts], axis=0) for name in bins.shapes}
    rows, first, second = sums["moments"]
    # The deviation, unlike the mean size, does not depend on where the baseline lies.
    sizes = np.sqrt((second / rows - (first / rows) ** 2).mean(axis=1).clip(0)).tolist()
    ranked = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    by_feature = {each.feature: each for each in bins.features}
    leading = [by_feature[index] for index in ranked if index in by_feature and sizes[index]]
    shapes = {schema.names[each.feature]: _shape(schema, each, sums) for each in leading}
    return {
        "output": "a class's logit, less the mean of the others'"
        if bins.classes
        else schema.task.explained_name,
        "classes": bins.classes or None,
        "features": {schema.names[index]: sizes[index] for index in ranked},
        "shapes": dict([each for each in shapes.items() if len(each[1]["bins"]) > 1][:SHAPES_KEPT]),
    }


def _shape(schema: Schema, bins: FeatureBins, sums: Arrays) -> dict[str, Any]:
    feature, binning = schema.features[bins.feature], bins.binning
    named = feature.category if isinstance(feature, Mixed) else feature
    levels: list[Any] = [None, *getattr(named, "values", ())]
    if isinstance(feature, Mixed):  # its codes are numbers too, and belong on the curve
        levels = [float(each) if each and NUMBER.fullmatch(each) else each for each in levels]
    rows, totals, effects = (sums[key][bins.cells] for key in ("rows", "values", "contributions"))
    means = binning.centre + binning.scale * totals / rows.clip(1)
    if any(each.name == feature.name and each.type == "log" for each in schema.plan.columns):
        means = np.sign(means) * np.expm1(np.abs(means))
    elif isinstance(feature, Date):
        means = EPOCH_YEAR + means / PERIODS[0]
    else:
        means = means.round(DIGITS - int(np.log10(binning.scale))) + 0.0
    values = [*levels[: binning.first_range], *means[binning.first_range :].tolist()]
    found = [
        {"value": value, "rows": round(count), "contribution": (effect / count).tolist()}
        for value, count, effect in zip(values, rows.tolist(), effects, strict=True)
        if round(count)
    ]
    return {"of_last_value": binning.is_latest, "bins": found}
