"""From a strategy's training config to the parts of local training."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from torch import nn

from fedgen_app.models.inputs import input_weight_name
from fedgen_app.training.batches import LocalWork
from fedgen_app.training.masks import MaskRule
from fedgen_app.training.objectives import L1, InvariancePenalty, Proximal, Term
from fedgen_app.training.trainer import Recipe
from fedgen_app.transport.contents import L1_SCOPE, L1_STRENGTH, MASK_RULE, PENALTY, PROXIMAL_MU


def read_recipe(config: Mapping[str, Any], network: nn.Module, inputs: int) -> Recipe:
    """`config` holds the `training` settings, overlaid with whatever the strategy sent."""
    terms: list[Term] = []
    if mu := config.get(PROXIMAL_MU):
        terms.append(Proximal(mu))
    if strength := config.get(L1_STRENGTH):
        first_only = config.get(L1_SCOPE) == "first-layer"
        terms.append(L1(strength, input_weight_name(network, inputs) if first_only else None))
    if strength := config.get(PENALTY):
        terms.append(InvariancePenalty(strength))
    work = LocalWork(config["batch-size"], config["epochs"] or 1, config["steps"])
    return Recipe(work, config["optimizer"], config["learning-rate"], terms, _mask_rule(config))


def _mask_rule(config: Mapping[str, Any]) -> MaskRule | None:
    keys = [f"{MASK_RULE}.{field.name.replace('_', '-')}" for field in fields(MaskRule)]
    return MaskRule(*(config[key] for key in keys)) if config.keys() & keys else None
