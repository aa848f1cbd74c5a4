"""Define the settings of the strategies that give each client a personal model."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from fedgen_app.config import section
from fedgen_app.config.strategies import STRATEGIES, register

RANDOM_REVIEWERS, ELECTED_REVIEWERS = 10, 5
PERSONALIZED = "fedgen_app.strategies.personalized:Personalized"

Metric = Literal["brier", "accuracy", "balanced-accuracy"]
Refit = Literal["alone", "intercept", "last-layer"]
REFITS: tuple[Refit, ...] = get_args(Refit)  # in the order of their rounds


class PersonalSettings(section.Section):
    rounds: section.Count = 8
    epochs: section.Count | None = None
    learning_rate: section.Positive | None = None
    metric: Metric | None = None


class AdaptationSettings(section.Section):
    """A strategy with these settings adapts the global model that `base` trains."""

    base: str = "fedgen"

    @field_validator("base")
    @classmethod
    def _trains_a_global_model(cls, name: str) -> str:
        bases = [key for key, each in STRATEGIES.items() if not each.personal]
        if name.lower() in STRATEGIES.keys() - bases:
            raise ValueError(
                f"{name} is for personal models, and the base trains the global one: try fedgen or "
                "fedavg. lgfl.method chooses how clients adapt it."
            )
        return section.check_name(name, bases, "strategy")


register("local", PERSONALIZED, personal=True)


@register("finetune", PERSONALIZED, personal=True)
class FineTuneSettings(AdaptationSettings):
    layers: Literal["all", "head"] = "all"


@register("ditto", PERSONALIZED, personal=True)
class DittoSettings(AdaptationSettings):
    proximal_weight: Annotated[float, Field(ge=0, alias="lambda")] = 0.1


@register("lgfl", "fedgen_app.strategies.lgfl:LGFL", personal=True)
class LGFLSettings(AdaptationSettings):
    method: Literal["finetune", "ditto"] = "finetune"
    alpha: section.NonNegative = 0.5
    beta: section.NonNegative = 0.5
    blends: Annotated[list[section.BelowOne], Field(max_length=20)] = [0.0, 0.25, 0.5, 0.75]
    refits: list[Refit] = [*REFITS]
    distillation: section.NonNegative = 1.0
    standard_errors: section.NonNegative = 1.0
    floor: section.Share = 0.0
    patience: section.Count | None = 3
    enough: section.Positive | None = None
    election: Literal["least-similar", "random"] = "random"
    reviewers: section.Count | None = None
    max_load: Annotated[float, Field(ge=1, le=1e6)] = 1.2
    min_rows: section.Count = 10

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if not (self.alpha or self.beta):
            raise ValueError("alpha and beta are both 0, so no model is better. Raise one.")
        return self

    @property
    def reviewer_count(self) -> int:
        default = RANDOM_REVIEWERS if self.election == "random" else ELECTED_REVIEWERS
        return self.reviewers or default
