"""Fit the part of `wide-deep` or `linear` that has an exact solution, for sites or for one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from torch import nn

from fedgen_app.common.arrays import Array
from fedgen_app.config.settings import Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.state import ModelState
from fedgen_app.models.wide_deep import WideDeep
from fedgen_app.training import pooled_fit
from fedgen_app.training.pooled_fit import Ask, Fit, SiteRows, fit_pooled

MIN_GRAM_ROWS = 100


def fit_start(
    ask: Ask,
    sites: Mapping[str, SiteRows],
    network: nn.Module,
    state: ModelState,
    settings: Settings,
    schema: Schema,
    is_local: bool = False,
) -> tuple[ModelState, Fit]:
    """Return the state with the fitted weights. `ask` must apply the state's masks."""
    inputs, penalty, task = schema.row_shape[-1], settings.model.penalty, schema.task
    sloped = task.sloped_outputs
    start = np.zeros((design_width(network, inputs) + 1, task.outputs))
    start[-1] = task.constant_outputs(task.class_weights(settings.training.class_weights))
    if isinstance(network, WideDeep):
        # A Hessian of few rows says much about each, and at home it costs more than it saves.
        gram_rows = len(start) if is_local else max(inputs, MIN_GRAM_ROWS)
        fit = fit_pooled(ask, sites, start, penalty, pooled_fit.AS_A_START, gram_rows, sloped)
    else:
        penalty = penalty or pooled_fit.NO_PENALTY
        fit = fit_pooled(ask, sites, start, penalty, pooled_fit.EXACT, sloped=sloped)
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
