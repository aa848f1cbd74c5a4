"""The network of a run, which the server, every node and a saved model all build the same way."""

import torch
from torch import nn

from fedgen_app.config.settings import ModelSettings
from fedgen_app.datasets.schema import Schema
from fedgen_app.errors import blaming
from fedgen_app.models.build import build_network
from fedgen_app.models.state import ModelState, read_state
from fedgen_app.seeds import derive_seed
from fedgen_app.training.devices import seeded_torch


def initial_network(model: ModelSettings, schema: Schema, seed: int) -> nn.Module:
    with seeded_torch(derive_seed(seed, "network"), torch.device("cpu")):
        return build_network(model.name, model.arguments, schema.row_shape, len(schema.classes))


def initial_state(model: ModelSettings, schema: Schema, seed: int) -> ModelState:
    network = initial_network(model, schema, seed)
    with blaming(f"The model {model.name} holds a tensor that numpy cannot; make it float32"):
        return read_state(network)
