"""The sections of the strategies that leave each client with a model of its own."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedgen_app.config.section import (
    AboveZero,
    BelowOne,
    Count,
    NonNegative,
    Positive,
    Section,
    Share,
    known,
)
from fedgen_app.config.strategies import STRATEGIES, register

RANDOM_REVIEWERS, ELECTED_REVIEWERS = 10, 5
PERSONALIZED = "fedgen_app.strategies.personalized:Personalized"

Metric = Literal["accuracy", "balanced-accuracy"]


class PersonalSettings(Section):
    rounds: Count = 8
    epochs: Count | None = None
    learning_rate: Positive | None = None
    metric: Metric = "accuracy"


class OnBase(Section):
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
        return known(name, bases, "strategy")


register("local", PERSONALIZED, personal=True)


@register("finetune", PERSONALIZED, personal=True)
class FineTuneSettings(OnBase):
    layers: Literal["all", "head"] = "all"


@register("ditto", PERSONALIZED, personal=True)
class DittoSettings(OnBase):
    pull: Annotated[float, Field(ge=0, alias="lambda")] = 0.1


@register("lgfl", "fedgen_app.strategies.lgfl:LGFL", personal=True)
class LGFLSettings(OnBase):
    method: Literal["finetune", "ditto"] = "finetune"
    alpha: NonNegative = 0.5
    beta: NonNegative = 0.5
    blends: Annotated[list[BelowOne], Field(max_length=20)] = [0.0, 0.25, 0.5, 0.75]
    floor: Share = 0.0
    patience: Count | None = 3
    enough: AboveZero | None = None
    election: Literal["least-similar", "random"] = "least-similar"
    reviewers: Count | None = None
    max_load: Annotated[float, Field(ge=1, le=1e6)] = 1.2
    min_rows: Count = 10

    @model_validator(mode="after")
    def _something_counts(self) -> Self:
        if not (self.alpha or self.beta):
            raise ValueError("alpha and beta are both 0, so no model is better. Raise one.")
        return self

    @property
    def panel_size(self) -> int:
        usual = RANDOM_REVIEWERS if self.election == "random" else ELECTED_REVIEWERS
        return self.reviewers or usual
