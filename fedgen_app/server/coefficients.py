"""Express the linear model's coefficients in the user's units, with intervals.

They are odds ratios, hazard ratios or changes in a quantity. The intervals are Wald's. For a
quantity, or with clustered or weighted rows, they use the sandwich estimator (Liang and Zeger
1986), since the likelihood then misstates what the rows can tell.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist
from typing import Any

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.datasets.features.base import Feature, as_divisor
from fedgen_app.datasets.features.categorical import Category
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import PERIODS, Date, Number
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import MASKS
from fedgen_app.queries.training import INFORMATION
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.server.federation import RunFederation
from fedgen_app.tasks.intervals import CONFIDENCE
from fedgen_app.training.pooled_fit import MAX_REPLIES, NO_PENALTY, ridge_of
from fedgen_app.transport.exchange import ask

MAX_WEIGHTS = 2000  # for intervals, which need a square of that size from each site
MAX_TERMS = 5000
MAX_ERROR = 20  # per standard deviation. Beyond it the rows cannot tell the coefficient.
MAX_LOG = 700  # whose exponential is still finite
UNITS = {"log": "per unit of log(1 + x)", "boolean": "yes against no"}


@dataclass(frozen=True)
class Term:
    feature: str | None  # None for the intercept
    meaning: str
    inputs: dict[int, float]  # how far each input moves, by its index
    level: str | None = None


def coefficient_table(run: RunFederation) -> dict[str, Any]:
    model, task = run.delivered, run.schema.task
    weight, bias = model.state.weights.values()
    weights = np.vstack([weight.T, bias]).astype(np.float64)
    plain, robust = _covariances(run, model, weights)
    calibration = model.state.calibration
    shifts = np.zeros(task.outputs) if calibration is None else calibration[1, : task.outputs]
    gates = np.append(
        np.array(list(model.gates.values()) or [1] * len(run.schema.names))[run.schema.feature_of],
        1,
    )
    terms, unlisted = _terms(run.schema, model.suppressed)
    rows: list[dict[str, Any]] = []
    for name, (contrast, intercept) in task.contrasts().items():
        for term in terms[: max(MAX_TERMS - len(rows), 0)]:
            if intercept is None and not term.feature:
                continue
            indices = np.array(list(term.inputs))
            moves = np.outer(
                np.array(list(term.inputs.values())) * gates[indices], contrast
            ).ravel()
            cells = (indices[:, None] * task.outputs + np.arange(task.outputs)).ravel()
            value = moves @ weights.ravel()[cells] + (
                0 if term.feature else contrast @ shifts + (intercept or 0)
            )
            error = None
            if plain is not None and _error(plain, cells, moves) < MAX_ERROR * np.abs(moves).max():
                # Few clusters can agree by chance.
                valid = [robust] if _needs_sandwich(run) else [plain, robust]
                error = max(_error(each, cells, moves) for each in valid if each is not None)
            labels = {"class": name, "feature": term.feature, "level": term.level}
            rows.append(
                labels | {"meaning": term.meaning} | _effect(task.effect_name, value, error)
            )
    errors = None if plain is None else "model" if robust is None else "sandwich"
    return {"terms": rows, "standard_errors": errors, "unlisted": unlisted}


def _error(covariance: Array, cells: Array, moves: Array) -> float:
    return float(max(moves @ covariance[np.ix_(cells, cells)] @ moves, 0) ** 0.5)


def _effect(name: str, value: float, error: float | None) -> dict[str, float | None]:
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * (error or 0)
    values = np.array([value, value - margin, value + margin])
    is_ratio = name != "coefficient"
    effect, low, high = (np.exp(values.clip(-MAX_LOG, MAX_LOG)) if is_ratio else values).tolist()
    limits = {"low": None, "high": None} if error is None else {"low": low, "high": high}
    return {"coefficient": float(value), "standard_error": error, name: effect, **limits}


def _needs_sandwich(run: RunFederation) -> bool:
    """Tell whether the loss is no log-likelihood, as with weights or an unknown error variance."""
    is_weighted = run.settings.training.class_weights or run.settings.data.weight
    return bool(is_weighted or run.schema.task.has_intervals)


def _covariances(
    run: RunFederation, model: SavedModel, weights: Array
) -> tuple[Array | None, Array | None]:
    """Return the inverse of the pooled Hessian and, if it is needed, the sandwich estimate."""
    if weights.size > MAX_WEIGHTS:
        return None, None
    request = {"weights": weights} | (
        {} if model.state.masks is None else {MASKS: model.state.masks}
    )
    left_out = (run.progress.start or {})["left_out"]
    names = [name for name in run.grid.training if name not in left_out]
    at_once, sums = max(1, MAX_REPLIES // (2 * weights.size**2)), Arrays()
    cohorts = run.grid.cohorts_of(names)
    for first in range(0, len(cohorts), at_once):
        requests = dict.fromkeys(chain(*cohorts[first : first + at_once]), request)
        for reply in ask(run.grid, INFORMATION, requests).totals.values():
            sums = {key: sums.get(key, 0) + values for key, values in reply.items()}
    if not sums:
        return None, None
    ridge = np.full(
        weights.shape, ridge_of(run.settings.model.penalty or NO_PENALTY, weights.shape[1])
    )
    ridge[-1] = 0
    is_fitted = np.ones(weights.shape, dtype=bool)
    is_fitted[:-1, run.schema.task.sloped_outputs :] = False
    hessian = (sums["hessian"] + np.diag(ridge.ravel())) * np.outer(is_fitted, is_fitted)
    values, vectors = np.linalg.eigh(hessian + np.diag(~is_fitted.ravel()))
    # Along an exact redundancy, as between a category's levels, the variance is huge but finite.
    inverse = vectors / values.clip(min=NO_PENALTY) @ vectors.T
    rows, clusters = sums["sizes"]
    if not (1 < clusters < rows or _needs_sandwich(run)):
        return inverse, None
    solver = (
        vectors
        * np.where(values > 100 * NO_PENALTY, 1 / values.clip(min=NO_PENALTY), 0)
        @ vectors.T
    )
    return inverse, solver @ sums["scatter"] @ solver * clusters / max(clusters - 1, 1)


def _terms(schema: Schema, masked: list[str]) -> tuple[list[Term], list[str]]:
    """Return the terms, and the features whose inputs have no unit that the user knows."""
    types = {column.name: column.type for column in schema.plan.columns}
    terms, unlisted, first = list[Term](), [], 0
    origin = {schema.row_shape[-1]: 1.0}  # the inputs with every number 0 and each reference level
    is_complete = True
    for feature in schema.features:
        if feature.name not in masked:
            own = list(
                _terms_of(feature, first, UNITS.get(types.get(feature.name, ""), "per unit"))
            )
            terms += own
            unlisted += [] if own else [feature.name]
            is_complete &= isinstance(feature, Number | Category | Mixed)
            origin |= _origin(feature, first)
        first += feature.width
    intercept = Term(None, "every number at 0 and every category at its reference", origin)
    return [intercept] * is_complete + terms, unlisted


def _terms_of(feature: Feature, first: int, unit: str) -> Iterator[Term]:
    if isinstance(feature, Mixed):
        yield from _terms_of(feature.number, first, unit)
        after, words = first + feature.number.width, feature.category
        missing = {after - 1: 1 / feature.number.scale[-1]} if feature.number.marks_missing else {}
        for at, level in enumerate(words.values if words else []):
            inputs = missing | {after + at: 1 / words.scale[at]}  # type: ignore[union-attr]
            yield Term(feature.name, "against the mean", inputs, level)
    elif isinstance(feature, Category):
        base = int(np.argmax(feature.mean))
        against = f"against {feature.values[base] or 'empty'}"
        for at, level in enumerate(feature.values):
            if at != base:
                inputs = {first + at: 1 / feature.scale[at], first + base: -1 / feature.scale[base]}
                yield Term(feature.name, against, inputs, level)
    elif isinstance(feature, Number | Date):
        if scale := feature.scale[0]:
            size, unit = (PERIODS[0], "per year") if isinstance(feature, Date) else (1, unit)
            yield Term(feature.name, unit, {first: size / scale})
        if feature.marks_missing:
            inputs = {first + feature.width - 1: 1 / feature.scale[-1]}
            yield Term(feature.name, "against the mean", inputs, "")


def _origin(feature: Feature, first: int) -> dict[int, float]:
    parts = [feature.number, feature.category] if isinstance(feature, Mixed) else [feature]
    inputs: list[float] = []
    for part in parts:
        if isinstance(part, Number | Category):
            is_reference = np.arange(part.width) == np.argmax(part.mean)
            values = is_reference * isinstance(feature, Category)
            inputs += ((values - np.array(part.mean)) / as_divisor(part.scale)).tolist()
    return dict(enumerate(inputs, first))
