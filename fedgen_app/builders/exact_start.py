"""Fit the part of `wide-deep` or `linear` that has an exact solution, for sites or for one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from torch import nn

from fedgen_app.common.arrays import Array
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import ModelState
from fedgen_app.models.wide_deep import ADDITIVE, WideDeep
from fedgen_app.training import pooled_fit
from fedgen_app.training.pooled_fit import Ask, Fit, SiteRows, fit_pooled

MIN_GRAM_ROWS = 100
PENALTY_PER_INPUT = 1 / 3  # as if all the inputs together had an effect of a fixed size

Reader = Literal["site", "simulation", "server", "secure sum"]


def fit_start(
    ask: Ask,
    sites: Mapping[str, SiteRows],
    network: nn.Module,
    state: ModelState,
    settings: Settings,
    schema: Schema,
    reader: Reader,
    is_correction: bool = False,
) -> tuple[ModelState, Fit]:
    """Return the state with the fitted weights. `ask` must apply the state's masks.

    `reader` is whoever reads each of the sums that `ask` returns. A correction is added to the
    state's own additive model, whose outputs `ask` must use as an offset.
    """
    inputs, penalty, task = schema.row_shape[-1], settings.model.penalty, schema.task
    sloped = task.sloped_outputs
    start = np.zeros((design_width(network, inputs) + 1, task.outputs))
    if not is_correction:
        start[-1] = task.constant_outputs(task.class_weights(settings.training.class_weights))
    if isinstance(network, WideDeep):
        # A Hessian of few rows says much about each, and at home it costs more than it saves.
        gram_rows = {"site": len(start), "server": max(inputs, MIN_GRAM_ROWS)}.get(reader, 0)
        likely = PENALTY_PER_INPUT * inputs if len(sites) == 1 else None
        fit = fit_pooled(
            ask, sites, start, penalty, pooled_fit.AS_A_START, gram_rows, sloped, likely
        )
    else:
        penalty = penalty or pooled_fit.NO_PENALTY
        fit = fit_pooled(ask, sites, start, penalty, pooled_fit.EXACT, sloped=sloped)
    if is_correction:
        corrected = (state.buffers[ADDITIVE] + fit.weights).astype(np.float32)
        return replace(state, buffers=state.buffers | {ADDITIVE: corrected}), fit
    return with_fitted(network, state, fit.weights, fit.squares), fit


def with_fitted(
    network: nn.Module, state: ModelState, weights: Array, squares: Array
) -> ModelState:
    """Return the state with a regression's weights, which have the intercepts last."""
    if isinstance(network, WideDeep):
        return network.with_additive(state, weights, squares)
    arrays = (np.ascontiguousarray(each, np.float32) for each in (weights[:-1].T, weights[-1]))
    return replace(state, weights=dict(zip(state.weights, arrays, strict=True)))


def design_width(network: nn.Module, inputs: int) -> int:
    return len(network.basis.sources) if isinstance(network, WideDeep) else inputs
