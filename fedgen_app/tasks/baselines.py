"""Score a model beside baselines that learn nothing, on the rows where each baseline exists.

Sums are `[baselines, horizons, 3]`: the rows, the baseline's summed score and the model's.
"""

from collections.abc import Iterator

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.common.metrics import metric_of
from fedgen_app.tasks.base import Metrics

NAIVE = {"persistence": "persistence", "seasonal_naive": "the seasonal naive forecast"}
BASELINES = NAIVE | {"mean": "the training mean"}


def baseline_sums(model: Array, baselines: Array, exists: Array) -> Array:
    """Sum the scores of the model, `[rows, horizons]`, and `[rows, baselines, horizons]`."""
    parts = np.stack(np.broadcast_arrays(1.0, baselines, model[:, None]), axis=-1)
    return np.where(exists[..., None], parts, 0).sum(axis=0)


def baseline_metrics(sums: Array, score_name: str, scale: float = 1) -> dict[str, Metrics]:
    """Return each baseline's `rows` and score, and the `model`'s score on the same rows."""
    totals = zip(BASELINES, sums.mean(axis=1).tolist(), strict=False)
    return {
        name: {"rows": round(rows), score_name: scale * own / rows, "model": scale * model / rows}
        for name, (rows, own, model) in totals
        if rows
    }


def unbeaten(baselines: dict[str, Metrics] | None, score_name: str) -> list[str]:
    merit, found = metric_of(score_name).merit, (baselines or {}).items()
    return [name for name, each in found if merit(each["model"]) <= merit(each[score_name])]


def format_unbeaten(baselines: dict[str, Metrics] | None, score_name: str) -> Iterator[str]:
    if names := [BASELINES[each] for each in unbeaten(baselines, score_name)]:
        yield f"The model does not beat {' or '.join(names)}."


def format_naive(baselines: dict[str, Metrics] | None, score_name: str) -> Iterator[str]:
    metric = metric_of(score_name)
    for name, each in (baselines or {}).items():
        if name in NAIVE:
            own, model = metric.format(each[score_name]), metric.format(each["model"])
            yield f"{NAIVE[name].capitalize()} has {metric.name} {own}, and the model {model}."
