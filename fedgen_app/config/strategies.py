"""Register the built-in strategies, with the settings of those that train a global model.

A registration gives a strategy its name, its section of the settings, its keys for `flwr run` and
its rows in docs/settings.md. The section's fields are passed to the class as keyword arguments.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, model_validator

from fedgen_app.common.normalize import column_key
from fedgen_app.config.data import Names
from fedgen_app.config.section import (
    BelowOne,
    NonNegative,
    Positive,
    PositiveShare,
    Section,
    Share,
    setting,
)

Registered = TypeVar("Registered", bound=type[Section])


@dataclass
class Registration:
    import_path: str  # as text, because reading settings must not load Flower
    personal: bool = False  # whether it wraps a global strategy, as `Class(base, settings)`
    weighs_updates: bool = False  # in a way that `aggregation.method` would cancel
    robust: bool = False  # whether it limits what one client can do to the model
    server_optimizer: bool = False  # whether it has momentum of its own
    section: type[Section] | None = None


STRATEGIES: dict[str, Registration] = {}


def register(name: str, import_path: str, **traits: Any) -> Callable[[Registered], Registered]:
    """Register a strategy. If it has settings, use the result to decorate their class."""
    registration = STRATEGIES[name] = Registration(import_path, **traits)

    def add_section(section: Registered) -> Registered:
        registration.section = section
        return section

    return add_section


@register("fedgen", "fedgen_app.strategies.fedgen:FedGen")
class FedGenSettings(Section):
    guard: bool = setting(True, "Mask what [the audit](audit.md) finds, or use the paper's rule")
    unverified: Literal["keep", "mask"] = setting("keep", "Or `mask`, for undecided features")
    trust: Names = setting([], "Features never to mask")
    drop: Names = setting([], "Features to mask from the start")
    alpha: NonNegative = setting(0.8, "A mask falls when this times its variance exceeds the mean")
    beta: PositiveShare = setting(0.1, "The newest weights' share of the running mean")
    delta: BelowOne = setting(0.9, "The old variance's share of the running variance")
    warm_up: BelowOne = setting(0.25, "Share of a round's steps, rounded down, before masks move")
    mask_rate: NonNegative = setting(1.0, "Multiplies each mask update")
    normalise: bool = setting(True, "Divide the variances by their mean")
    initial_mask: float = setting(1.0, "Every mask's value before round 1")
    close_below: float | None = setting(-3.0, "A mask below this closes for good; `null` for never")
    penalty: NonNegative | None = setting(None, "The paper's lambda: 0 with the guard, else 1")
    l1: NonNegative | None = setting(None, "Weight of the L1 term: 0 with the guard, else 0.00001")
    l1_scope: Literal["all", "first-layer"] = setting("all", "Or `first-layer`")

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if self.close_below is not None and self.initial_mask <= self.close_below:
            raise ValueError("initial-mask must be above close-below, or every mask starts closed.")
        trusted = set(map(column_key, self.trust))
        if both := [name for name in self.drop if column_key(name) in trusted]:
            raise ValueError(f"'{both[0]}' is in both trust and drop. Take it out of one.")
        return self


register("fedavg", "fedgen_app.strategies.fedavg:FedAvg")
register("fedmedian", "flwr.serverapp.strategy:FedMedian", robust=True)
register("erm", "fedgen_app.strategies.erm:ERM")


@register("fedprox", "fedgen_app.strategies.fedprox:FedProx")
class FedProxSettings(Section):
    mu: NonNegative = setting(0.01, "Weight of the proximal term")


@register("fedavgm", "flwr.serverapp.strategy:FedAvgM", server_optimizer=True)
class FedAvgMSettings(Section):
    server_learning_rate: Positive = setting(1.0, "Multiplies the mean update")
    server_momentum: BelowOne = setting(0.5, "Decay of the momentum")


@register("fedadam", "flwr.serverapp.strategy:FedAdam", server_optimizer=True)
class FedAdamSettings(Section):
    eta: Positive = setting(0.1, "Server learning rate")
    beta_1: BelowOne = setting(0.9, "Decay of the first moment")
    beta_2: BelowOne = setting(0.99, "Decay of the second moment")
    tau: Positive = setting(0.001, "Added to the denominator")


@register("fedyogi", "flwr.serverapp.strategy:FedYogi", server_optimizer=True)
class FedYogiSettings(FedAdamSettings):
    eta: Positive = setting(0.03, "Server learning rate")


@register("fedtrimmedavg", "flwr.serverapp.strategy:FedTrimmedAvg", robust=True)
class FedTrimmedAvgSettings(Section):
    beta: Annotated[float, Field(ge=0, lt=0.5)] = setting(0.2, "Share of clients cut from each end")


@register("fediir", "fedgen_app.strategies.fediir:FedIIR")
class FedIIRSettings(Section):
    gamma: NonNegative = setting(0.001, "Weight of a head gradient's distance from the target")
    smoothing: BelowOne = setting(0.95, "The old target's share of the running mean of gradients")


@register("fedsr", "fedgen_app.strategies.fedsr:FedSR")
class FedSRSettings(Section):
    l2: NonNegative = setting(0.01, "Weight of the representation's length")
    cmi: NonNegative = setting(0.0005, "Weight of its divergence from its class's Gaussian")


@register("fedgma", "fedgen_app.strategies.fedgma:FedGMA", weighs_updates=True)
class FedGMASettings(Section):
    agreement: Share = setting(0.8, "Least mean sign of the updates at which a weight goes further")
    server_learning_rate: Positive = setting(1.0, "How much further, in mean updates")


@register("vrex", "fedgen_app.strategies.vrex:VREx", weighs_updates=True)
class VRExSettings(Section):
    penalty: NonNegative = setting(1.0, "The paper's lambda. From about 10, training may diverge.")


@register("afl", "fedgen_app.strategies.afl:AFL", weighs_updates=True)
class AFLSettings(Section):
    step: NonNegative = setting(0.1, "How far a loss of 1 raises a client's share, in even shares")
