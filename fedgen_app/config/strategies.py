"""A section for each global strategy that has settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedgen_app.common.normalize import column_key
from fedgen_app.config.data import Names
from fedgen_app.config.section import AboveZero, BelowOne, NonNegative, Positive, Section, Share


class FedGenSettings(Section):
    guard: bool = True
    unverified: Literal["keep", "mask"] = "keep"
    trust: Names = []
    drop: Names = []
    alpha: NonNegative = 0.8
    beta: AboveZero = 0.1
    delta: BelowOne = 0.9
    warm_up: BelowOne = 0.25
    mask_rate: NonNegative = 1.0
    normalise: bool = True
    initial_mask: float = 1.0
    close_below: float | None = -3.0
    penalty: NonNegative | None = None
    l1: NonNegative | None = None
    l1_scope: Literal["all", "first-layer"] = "all"

    @model_validator(mode="after")
    def _masks_start_open(self) -> Self:
        if self.close_below is not None and self.initial_mask <= self.close_below:
            raise ValueError("initial-mask must be above close-below, or every mask starts closed.")
        return self

    @model_validator(mode="after")
    def _one_wish_each(self) -> Self:
        trusted = set(map(column_key, self.trust))
        if both := [name for name in self.drop if column_key(name) in trusted]:
            raise ValueError(f"'{both[0]}' is in both trust and drop. Take it out of one.")
        return self


class FedProxSettings(Section):
    mu: NonNegative = 0.01


class FedAvgMSettings(Section):
    server_learning_rate: Positive = 1.0
    server_momentum: BelowOne = 0.5


class FedAdamSettings(Section):
    eta: Positive = 0.1
    beta_1: BelowOne = 0.9
    beta_2: BelowOne = 0.99
    tau: Positive = 0.001


class FedYogiSettings(FedAdamSettings):
    eta: Positive = 0.03


class FedTrimmedAvgSettings(Section):
    beta: Annotated[float, Field(ge=0, lt=0.5)] = 0.2


class FedIIRSettings(Section):
    gamma: NonNegative = 0.001
    smoothing: BelowOne = 0.95


class FedSRSettings(Section):
    l2: NonNegative = 0.01
    cmi: NonNegative = 0.0005


class FedGMASettings(Section):
    agreement: Share = 0.8
    server_learning_rate: Positive = 1.0


class VRExSettings(Section):
    penalty: NonNegative = 1.0


class AFLSettings(Section):
    step: NonNegative = 0.1
