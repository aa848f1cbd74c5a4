"""Every setting, with its type, range and default. `docs/settings.md` is checked against this."""

import json
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from fedgen_app.errors import suggest
from fedgen_app.plugins import is_import_path

FORMAT_VERSION = 1
STRATEGY_NAMES = (
    "fedgen",
    "fedavg",
    "fedprox",
    "fedavgm",
    "fedadam",
    "fedyogi",
    "fedmedian",
    "fedtrimmedavg",
)
MODEL_NAMES = ("mlp", "cnn", "gru")

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
AboveZero = Annotated[float, Field(gt=0, le=1)]


def _survives_json(options: dict[str, Any]) -> dict[str, Any]:
    """Options reach the nodes and the checkpoint as JSON, and must arrive unchanged."""
    with suppress(TypeError, ValueError):
        if json.loads(json.dumps(options, allow_nan=False)) == options:
            return options
    raise ValueError("use finite numbers, text, lists and sections with text keys. Quote the rest.")


Options = Annotated[dict[str, Any], AfterValidator(_survives_json)]


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        serialize_by_alias=True,
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
    )


class WindowSettings(Section):
    length: Annotated[int, Field(ge=2, le=1_000_000)] = 100
    step: Count = 50


class ShortcutSettings(Section):
    name: Annotated[str, Field(min_length=1)]
    train: Annotated[list[Share], Field(min_length=1)] = [0.8, 0.9]
    test: Share = 0.1


class DataSettings(Section):
    dataset: Literal["watch"]
    test_clients: list[str] = []
    skip_clients: list[str] = []
    window: WindowSettings = WindowSettings()
    inject: list[ShortcutSettings] = []


class ModelSettings(Section):
    name: str = "mlp"
    hidden: list[Count] | None = None
    windows: Literal["summaries", "raw"] | None = None
    options: Options = {}

    @field_validator("name")
    @classmethod
    def _known_model(cls, name: str) -> str:
        return _known(name, MODEL_NAMES, "model")

    @model_validator(mode="after")
    def _fits_built_in(self) -> Self:
        if self.name in MODEL_NAMES and self.raw_windows == (self.name == "mlp"):
            raise ValueError(f"{self.name} cannot read {self.windows}. Remove model.windows.")
        return self

    @property
    def raw_windows(self) -> bool:
        return self.windows == "raw" if self.windows else self.name in ("cnn", "gru")

    @property
    def arguments(self) -> dict[str, Any]:
        options = {} if self.name in MODEL_NAMES else self.options
        return options if self.hidden is None else options | {"hidden": self.hidden}


class TrainingSettings(Section):
    epochs: Count | None = None
    steps: Count | None = None
    batch_size: Count = 32
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 0.003

    @model_validator(mode="after")
    def _one_measure_of_work(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give local work as epochs or as steps, not both.")
        return self


def replacing_work(training: dict[str, Any]) -> dict[str, Any]:
    """A layer of training settings whose epochs or steps replace both of the layer below."""
    if training.get("epochs") or training.get("steps"):
        return {"epochs": None, "steps": None} | training
    return training


class FederationSettings(Section):
    participation: AboveZero = 1.0
    connect_timeout: Positive = 300.0
    round_timeout: Positive = 3600.0


class FedGenSettings(Section):
    alpha: NonNegative = 0.8
    beta: AboveZero = 0.1
    delta: BelowOne = 0.9
    warm_up: BelowOne = 0.25
    mask_rate: NonNegative = 1.0
    normalise: bool = True
    initial_mask: float = 1.0
    close_below: float | None = -3.0
    penalty: NonNegative = 1.0
    l1: NonNegative = 1e-5
    l1_scope: Literal["all", "first-layer"] = "all"

    @model_validator(mode="after")
    def _masks_start_open(self) -> Self:
        if self.close_below is not None and self.initial_mask <= self.close_below:
            raise ValueError("initial-mask must be above close-below, or every mask starts closed.")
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


class Settings(Section):
    format_version: int = FORMAT_VERSION
    data: DataSettings
    model: ModelSettings = ModelSettings()
    strategy: str = "fedgen"
    rounds: Count = 10
    seed: int = 0
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    training: TrainingSettings = TrainingSettings()
    federation: FederationSettings = FederationSettings()
    # A section per strategy, so that changing `strategy` never means editing a second key.
    fedgen: FedGenSettings = FedGenSettings()
    fedprox: FedProxSettings = FedProxSettings()
    fedavgm: FedAvgMSettings = FedAvgMSettings()
    fedadam: FedAdamSettings = FedAdamSettings()
    fedyogi: FedYogiSettings = FedYogiSettings()
    fedtrimmedavg: FedTrimmedAvgSettings = FedTrimmedAvgSettings()
    strategy_options: Options = {}

    @field_validator("format_version")
    @classmethod
    def _readable_format(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(
                f"this release reads format {FORMAT_VERSION}, not {version}. Upgrade fedgen."
            )
        return version

    @field_validator("strategy")
    @classmethod
    def _known_strategy(cls, name: str) -> str:
        return _known(name, STRATEGY_NAMES, "strategy")


def _known(name: str, built_in: tuple[str, ...], kind: str) -> str:
    if is_import_path(name):
        return name
    if name.lower() in built_in:
        return name.lower()
    raise ValueError(
        f"unknown {kind} '{name}'. {suggest(name, built_in)} Or give your own as module:Name."
    )
