"""From a strategy's training config to the parts of local training."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from torch import Tensor, nn

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.problems import validate
from fedgen_app.config.settings import TrainingSettings, replacing_work
from fedgen_app.datasets.schema import Schema
from fedgen_app.models.inputs import input_weight_name
from fedgen_app.queries.records import (
    ALIGNMENT,
    L1_SCOPE,
    L1_STRENGTH,
    MASK_RULE,
    PENALTY,
    PROXIMAL_MU,
    REPRESENTATION_CMI,
    REPRESENTATION_L2,
)
from fedgen_app.training.batches import LocalWork
from fedgen_app.training.head import GradientAlignment, Head, SimpleRepresentation
from fedgen_app.training.masks import MaskRule
from fedgen_app.training.objectives import L1, InvariancePenalty, Proximal, Term
from fedgen_app.training.trainer import TrainConfig


def read_train_config(
    training: TrainingSettings, config: Mapping[str, Any], network: nn.Module, schema: Schema
) -> TrainConfig:
    """`config` is what the strategy sent."""
    if "clipping_norm" in config:
        # Ignoring it would leave the user believing in a privacy guarantee that does not hold.
        raise FedGenError("clients do not clip their updates; use Flower's server-side clipping")
    terms: list[Term] = []
    if mu := config.get(PROXIMAL_MU):
        terms.append(Proximal(mu))
    if strength := config.get(L1_STRENGTH):
        first_only = config.get(L1_SCOPE) == "first-layer"
        terms.append(
            L1(strength, input_weight_name(network, schema.row_shape[-1]) if first_only else None)
        )
    if strength := config.get(PENALTY):
        terms.append(InvariancePenalty(strength))
    training = _overridden(training, config)
    work = LocalWork(training.batch_size, training.epochs or 1, training.steps)
    rule, by_class = _mask_rule(config), schema.task.class_weights(training.class_weights)
    return TrainConfig(
        schema.task, work, training.optimizer, training.learning_rate, terms, rule, by_class
    )


def head_terms(config: Mapping[str, Any], head: Head, target: dict[str, Tensor]) -> list[Term]:
    terms: list[Term] = []
    if gamma := config.get(ALIGNMENT):
        terms.append(GradientAlignment(head, gamma, target))
    if (l2 := config.get(REPRESENTATION_L2)) is not None:
        terms.append(SimpleRepresentation(head, l2, config[REPRESENTATION_CMI]))
    return terms


def _overridden(training: TrainingSettings, config: Mapping[str, Any]) -> TrainingSettings:
    values = training.model_dump()
    if "lr" in config:  # the name in Flower's examples
        values["learning-rate"] = config["lr"]
    values |= replacing_work({key: config[key] for key in values if key in config})
    return validate(TrainingSettings, values, under="training")


def _mask_rule(config: Mapping[str, Any]) -> MaskRule | None:
    keys = [f"{MASK_RULE}.{field.name.replace('_', '-')}" for field in fields(MaskRule)]
    return MaskRule(*(config[key] for key in keys)) if config.keys() & keys else None
