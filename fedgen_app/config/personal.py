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
    rounds: section.Count = section.setting(8, "Rounds of gradient descent, at most")
    epochs: section.Count | None = section.setting(
        None, "Epochs in each; else as much work as in a global round"
    )
    learning_rate: section.Positive | None = section.setting(
        None, "Else a tenth of `training.learning-rate`"
    )
    metric: Metric | None = section.setting(
        None, "`brier`, `balanced-accuracy`, or `accuracy` as with `lgfl.floor` or `enough`"
    )


class AdaptationSettings(section.Section):
    """A strategy with these settings adapts the global model that `base` trains."""

    base: str = section.setting("fedgen", "The strategy that trains the global model")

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
    layers: Literal["all", "head"] = section.setting("all", "Or `head`")


@register("ditto", PERSONALIZED, personal=True)
class DittoSettings(AdaptationSettings):
    proximal_weight: Annotated[float, Field(ge=0, alias="lambda")] = section.setting(
        0.1, "Strength of the pull towards the global model"
    )


@register("lgfl", "fedgen_app.strategies.lgfl:LGFL", personal=True)
class LGFLSettings(AdaptationSettings):
    method: Literal["finetune", "ditto"] = section.setting(
        "finetune", "Or `ditto`: how clients adapt it"
    )
    alpha: section.NonNegative = section.setting(0.5, "Weight of a client's own score")
    beta: section.NonNegative = section.setting(0.5, "Weight of its reviewers' mean score")
    blends: Annotated[list[section.BelowOne], Field(max_length=20)] = section.setting(
        [0.0, 0.25, 0.5, 0.75], "Shares of a round's weights that are candidates too"
    )
    refits: list[Refit] = section.setting(
        [*REFITS], "Cheap candidates, each with a round of its own"
    )
    distillation: section.NonNegative = section.setting(
        1.0, "Weight of the global model's predictions in the loss"
    )
    standard_errors: section.NonNegative = section.setting(
        1.0, "By how many a candidate's gain at home is discounted"
    )
    floor: section.Share = section.setting(
        0.0, "Share of the global model's score with reviewers that a candidate must keep"
    )
    patience: section.Count | None = section.setting(
        3, "A client stops after so many rounds with no better candidate"
    )
    enough: section.Positive | None = section.setting(
        None, "A client stops once its weighted score reaches this"
    )
    election: Literal["least-similar", "random"] = section.setting("random", "Or `least-similar`")
    reviewers: section.Count | None = section.setting(
        None, "For each client; else 10 random or 5 elected"
    )
    max_load: Annotated[float, Field(ge=1, le=1e6)] = section.setting(
        1.2, "A reviewer's most work, as a multiple of an even share"
    )
    min_rows: section.Count = section.setting(
        10, "A client with fewer validation rows does not review"
    )

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if not (self.alpha or self.beta):
            raise ValueError("alpha and beta are both 0, so no model is better. Raise one.")
        return self

    @property
    def reviewer_count(self) -> int:
        default = RANDOM_REVIEWERS if self.election == "random" else ELECTED_REVIEWERS
        return self.reviewers or default
