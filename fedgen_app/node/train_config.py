"""A strategy's training config selects the parts of local training."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from torch import Tensor, nn

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.recipe import BATCH_SIZE
from fedgen_app.config.settings import TrainingSettings, override_epochs_and_steps
from fedgen_app.config.validation import validate
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.inputs import input_weight_name
from fedgen_app.queries import records
from fedgen_app.training.batches import LocalWork
from fedgen_app.training.head import GradientAlignment, Head, SimpleRepresentation
from fedgen_app.training.masks import MaskRule
from fedgen_app.training.objectives import L1, InvariancePenalty, Proximal, Term
from fedgen_app.training.trainer import TrainConfig


def read_train_config(
    training: TrainingSettings, config: Mapping[str, Any], network: nn.Module, schema: Schema
) -> TrainConfig:
    """Combine the settings with the `config` that the strategy sent."""
    if "clipping_norm" in config:
        # Ignoring it would leave the user believing in a privacy guarantee that does not hold.
        raise FedGenError("clients do not clip their updates; use Flower's server-side clipping")
    terms: list[Term] = []
    if mu := config.get(records.PROXIMAL_MU):
        terms.append(Proximal(mu))
    if coefficient := config.get(records.L1_STRENGTH):
        first_only = config.get(records.L1_SCOPE) == "first-layer"
        layer = input_weight_name(network, schema.row_shape[-1]) if first_only else None
        terms.append(L1(coefficient, layer))
    if coefficient := config.get(records.PENALTY):
        terms.append(InvariancePenalty(coefficient))
    training = _with_overrides(training, config)
    work = LocalWork(training.batch_size or BATCH_SIZE, training.epochs or 1, training.steps)
    task, rule = schema.task, _mask_rule(config)
    weights = task.class_weights(training.class_weights)
    optimizer, decay = training.optimizer or "adam", training.weight_decay or 0
    return TrainConfig(task, work, optimizer, training.learning_rate, terms, rule, weights, decay)


def head_terms(config: Mapping[str, Any], head: Head, target: dict[str, Tensor]) -> list[Term]:
    terms: list[Term] = []
    if gamma := config.get(records.ALIGNMENT):
        terms.append(GradientAlignment(head, gamma, target))
    if (l2 := config.get(records.REPRESENTATION_L2)) is not None:
        terms.append(SimpleRepresentation(head, l2, config[records.REPRESENTATION_CMI]))
    return terms


def _with_overrides(training: TrainingSettings, config: Mapping[str, Any]) -> TrainingSettings:
    values = training.model_dump()
    if "lr" in config:  # the name in Flower's examples
        values["learning-rate"] = config["lr"]
    values |= override_epochs_and_steps({key: config[key] for key in values if key in config})
    return validate(TrainingSettings, values, under="training")


def _mask_rule(config: Mapping[str, Any]) -> MaskRule | None:
    keys = [f"{records.MASK_RULE}.{field.name.replace('_', '-')}" for field in fields(MaskRule)]
    return MaskRule(*(config[key] for key in keys)) if config.keys() & keys else None
