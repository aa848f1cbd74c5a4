"""Turn each kind of feature into the audit's inputs, which sites compute and the server checks."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedgen_app.audit.binning import Binning
from fedgen_app.audit.features import SCALAR, SIGNAL, UNBOUNDED, Features
from fedgen_app.audit.sample import LATEST, MISSING, ONE_HOT, PLAIN, spans_of
from fedgen_app.common.arrays import Array
from fedgen_app.datasets.features.base import Feature
from fedgen_app.datasets.features.categorical import Category, Events
from fedgen_app.datasets.features.media import Pixels, Words
from fedgen_app.datasets.features.mixed import Mixed
from fedgen_app.datasets.features.numeric import Date, Number, Numeric, Signal, Vector
from fedgen_app.datasets.features.summaries import LAST_INDEX, SUMMARIES
from fedgen_app.datasets.schema import Schema

CHUNK_SIZE, EVENT = 2**22, 1
CLIP_AT = 5  # standard deviations, so that an outlier counts for little
IMAGE_SIDE, RAW_SUMMARIES = 8, 4
MAX_FLAG_EVENTS = 12  # kinds of them, or one and a half per class: more make a log, and not a flag


def audited_inputs(schema: Schema, parts: list[list[Any]]) -> tuple[Array, Array, Array]:
    """Return a `Sample`'s inputs, widths and roles. `parts` go by split and then by feature."""
    positions = math.prod(schema.row_shape[:-1])
    blocks = [
        [piece for part in own for piece in _flat_chunks(feature, part, schema.steps, positions)]
        for feature, *own in zip(schema.features, *parts, strict=True)
    ]
    inputs = np.concatenate([np.concatenate(pieces) for pieces in blocks], axis=1)
    widths = np.array([pieces[0].shape[1] for pieces in blocks])
    roles = np.empty(inputs.shape[1], dtype=np.int8)
    for feature, span in zip(schema.features, spans_of(widths), strict=True):
        roles[span] = ONE_HOT if isinstance(feature, Category) else PLAIN
        roles[span][_latest_inputs(feature, bool(schema.steps))] = LATEST
        roles[span][_missing_input(feature)] = MISSING
    return inputs.clip(-CLIP_AT, CLIP_AT, out=inputs), widths, roles


def audit_features(schema: Schema) -> Features:
    classes = schema.task.strata

    def width(feature: Feature) -> int:
        """Count the inputs that `_without_axes` leaves."""
        if isinstance(feature, Pixels):
            return feature.width * min(feature.size, IMAGE_SIDE) ** 2
        is_raw = schema.steps and isinstance(feature, Signal | Events)
        return feature.width * (RAW_SUMMARIES if is_raw else 1)

    def size(feature: Feature) -> float:
        if isinstance(feature, Events):
            return (
                SCALAR if len(feature.values) <= max(MAX_FLAG_EVENTS, 1.5 * classes) else UNBOUNDED
            )
        # A forecast's own past is no shortcut, however well it predicts.
        if isinstance(feature, Words | Pixels | Vector) or feature.name == schema.plan.own_past:
            return UNBOUNDED
        return SIGNAL if isinstance(feature, Signal) else SCALAR

    # A quantity's windows and prefixes overlap, and its level differs between sites. So an honest
    # wind direction or activity would seem to predict at some sites only.
    is_quantity = schema.plan.task == "regression"
    stepwise = {each.name for each in schema.plan.columns if each.per_step and is_quantity}
    widths, sizes = list(map(width, schema.features)), list(map(size, schema.features))
    return Features(
        schema.names,
        widths,
        sizes,
        schema.plan.left_out_reasons,
        classes,
        [binning_of(each, bool(schema.steps)) for each in schema.features],
        [0 if each.name in stepwise else _count_tokens(each) for each in schema.features],
        {each.name: each.values for each in schema.features if isinstance(each, Events)},
        schema.task.has_quantities,
        getattr(schema.task, "positive", EVENT),
    )


def binning_of(feature: Feature, raw: bool) -> Binning | None:
    """Return how to bin the feature's inputs or, if it is `raw`, those of its last step."""
    width = feature.width
    missing = next(iter(_missing_input(feature)), None)
    if isinstance(feature, Mixed):
        number = binning_of(feature.number, raw)
        return number and replace(number, width=width, one_hots=(feature.number.width, width))
    if isinstance(feature, Category):
        return Binning(width, (0, width), missing=missing)
    if isinstance(feature, Events):
        return Binning(width, (width - len(feature.values), width), is_latest=True)
    if isinstance(feature, Words):
        return Binning(width, is_text=True)
    is_signal = isinstance(feature, Signal)
    index = LAST_INDEX if is_signal and not raw else 0
    if isinstance(feature, Number | Date | Signal) and (not index or width >= SUMMARIES):
        centre, scale = feature.mean[index], feature.scale[index] or 1
        return Binning(width, (0, 0), index, missing, centre, scale, is_latest=is_signal)
    return None


def _count_tokens(feature: Feature) -> int:
    if isinstance(feature, Words):
        return feature.buckets
    return len(feature.values) if isinstance(feature, Events) and not feature.is_hashed else 0


def _flat_chunks(feature: Feature, part: Any, steps: int | None, positions: int) -> list[Array]:
    """Expand a part into flat chunks. `positions` counts a row's steps or pixels."""
    rows = max(1, CHUNK_SIZE // (feature.width * positions))
    return [
        _without_axes(feature.expand(part[start : start + rows], steps))
        for start in range(0, len(part), rows)
    ]


def _without_axes(inputs: Array) -> Array:
    """Summarise raw sequences by level, spread, speed and end, and images by a coarse grid."""
    if inputs.ndim == 3:
        speed = np.abs(np.diff(inputs, axis=1, prepend=inputs[:, :1])).mean(axis=1)
        return np.hstack([inputs.mean(axis=1), inputs.std(axis=1), speed, inputs[:, -1]])
    if inputs.ndim == 4:
        side = inputs.shape[1]
        edges = np.unique(np.arange(IMAGE_SIDE) * side // IMAGE_SIDE)
        sums = np.add.reduceat(np.add.reduceat(inputs, edges, axis=1), edges, axis=2)
        return sums.reshape(len(inputs), -1) * (len(edges) / side) ** 2
    return inputs


def _latest_inputs(feature: Feature, raw: bool) -> slice:
    if raw and isinstance(feature, Signal | Events):
        return slice(-feature.width, None)
    if isinstance(feature, Events):
        return slice(len(feature.values), None)
    if isinstance(feature, Signal) and feature.width >= SUMMARIES:
        return slice(LAST_INDEX, LAST_INDEX + 1)
    return slice(0)


def _missing_input(feature: Feature) -> list[int]:
    if isinstance(feature, Numeric) and feature.marks_missing:
        return [feature.width - 1]
    if isinstance(feature, Category) and "" in feature.values:
        return [feature.values.index("")]
    return []
