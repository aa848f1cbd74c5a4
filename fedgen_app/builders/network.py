"""Build a run's network, in the same way on the server, on every node and from a saved model."""

from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedgen_app.builders.basis import input_specs
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.recipe import BATCH_SIZE, Recipe
from fedgen_app.config.settings import ModelSettings, Settings
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.build import build_network
from fedgen_app.models.state import CLOSED, ModelState, read_state
from fedgen_app.models.wide_deep import DROPOUT, REGRESSION_DROPOUT, WideDeep
from fedgen_app.training.devices import seeded_torch
from fedgen_app.training.stacking import Stacking, choose_stacking


def initial_network(model: ModelSettings, schema: Schema, seed: int) -> nn.Module:
    name = model.network_for(len(schema.row_shape))
    with seeded_torch(derive_seed(seed, "network"), torch.device("cpu")):
        if name == "wide-deep":
            rates = REGRESSION_DROPOUT if schema.task.has_quantities else DROPOUT
            return WideDeep(
                input_specs(schema), schema.task.outputs, rates=rates, **model.arguments
            )
        return build_network(name, model.arguments, schema.row_shape, schema.task.outputs)


def initial_state(model: ModelSettings, schema: Schema, seed: int) -> ModelState:
    network = initial_network(model, schema, seed)
    with wrap_errors(f"The model {model.name} holds a tensor that numpy cannot; make it float32"):
        return read_state(network).calibrated(schema.task.initial_calibration())


def recipe_for(settings: Settings, schema: Schema, rows: int | None = None) -> Recipe:
    """Return the recipe for so many training rows, by default those of all the sites."""
    task = schema.task
    recipe = Recipe.of(settings, len(schema.row_shape), rows or task.training_rows)
    return recipe if task.has_classes else replace(recipe, recalibrates=task.has_intervals)


def stacking_for(settings: Settings, schema: Schema) -> Stacking:
    network = initial_network(settings.model, schema, settings.seed)
    batch_size = recipe_for(settings, schema).training.batch_size or BATCH_SIZE
    return choose_stacking(network, torch.zeros(1, *schema.row_shape), batch_size)


def masked_initial_state(
    model: ModelSettings, schema: Schema, seed: int, masks: NDArray[np.float32]
) -> ModelState:
    """Return the weights that a run without the masked features would start from, where they fit.

    So a masked column cannot affect the result, not even through the random numbers.
    """
    full, is_open = replace(initial_state(model, schema, seed), masks=masks), masks > CLOSED
    if is_open.all():
        return full
    kept = schema.model_copy(update={"features": list(compress(schema.features, is_open))})
    if len(kept.row_shape) != len(schema.row_shape):
        return full
    try:
        narrow = initial_state(model, kept, seed)
    except FedGenError:  # the user's network may insist on a number of inputs
        return full
    if narrow.weights.keys() != full.weights.keys():
        return full
    inputs, weights = is_open[schema.feature_of], {}
    for name, values in full.weights.items():
        own = narrow.weights[name]
        if own.shape == values.shape:
            weights[name] = own
        elif values.shape[1:2] == inputs.shape and own.shape == values[:, inputs].shape:
            weights[name] = np.zeros_like(values)
            weights[name][:, inputs] = own
        else:
            return full
    return replace(full, weights=weights)
