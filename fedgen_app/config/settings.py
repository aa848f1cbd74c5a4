"""Declare each setting's type, range, default and description."""

import json
import math
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from fedgen_app.common.migrations import CONFIG_FORMAT, migrate_config
from fedgen_app.config import personal as personal_config
from fedgen_app.config.data import DataSettings, Name, Names
from fedgen_app.config.names import ADAPTING_STRATEGIES, MODEL_AXES, MODEL_NAMES, STRATEGY_NAMES
from fedgen_app.config.privacy import PrivacySettings
from fedgen_app.config.section import (
    BelowOne,
    Count,
    NonNegative,
    Positive,
    PositiveShare,
    Section,
    Share,
    check_name,
    one_of,
    setting,
)
from fedgen_app.config.strategies import STRATEGIES, FedGenSettings

Root = TypeVar("Root", bound=type[Section])


def _survives_json(options: dict[str, Any]) -> dict[str, Any]:
    """Refuse options that JSON would change, since they reach nodes and checkpoints as JSON."""
    with suppress(TypeError, ValueError):
        if json.loads(json.dumps(options, allow_nan=False)) == options:
            return options
    raise ValueError("use finite numbers, text, lists and sections with text keys. Quote the rest.")


Options = Annotated[dict[str, Any], AfterValidator(_survives_json)]
ModelName = Annotated[str, AfterValidator(lambda name: check_name(name, MODEL_NAMES, "model"))]
StrategyName = Annotated[
    str, AfterValidator(lambda name: check_name(name, STRATEGY_NAMES, "strategy"))
]
ClassWeights = Annotated[
    Literal["balanced"] | dict[Name, Positive] | None,
    one_of("balanced, or weights above 0, as in {fault: 10}"),
]
ThresholdTarget = Annotated[
    dict[Literal["sensitivity", "precision"], PositiveShare], Field(min_length=1, max_length=1)
]
Threshold = Annotated[
    Annotated[float, Field(gt=0, lt=1)]
    | Literal["balanced-accuracy", "f1"]
    | ThresholdTarget
    | None,
    one_of(
        "balanced-accuracy, f1, {sensitivity: 0.9}, {precision: 0.9} or a number between 0 and 1"
    ),
]
FIXED_ROUNDS = 10  # where validation cannot say when to stop


class ModelSettings(Section):
    name: ModelName = setting(
        "auto",
        "A [network](training.md#networks) by name or import path. `model: cnn` is short for this.",
    )
    hidden: list[Count] | None = setting(None, "Layer widths, in place of the network's own")
    windows: Literal["summaries", "raw"] | None = setting(
        None, "`summaries`, or `raw` as for `cnn` and `gru`"
    )
    penalty: Positive | None = setting(
        None, "The exact fit's ridge penalty: scikit-learn's `1 / C` on standardised inputs"
    )
    options: Options = setting({}, "Keyword arguments for your own model")

    @model_validator(mode="after")
    def _fits_built_in(self) -> Self:
        if (2 if self.raw_windows else 1) not in MODEL_AXES.get(self.name, (1, 2)):
            raise ValueError(f"{self.name} cannot read {self.windows}. Remove model.windows.")
        if self.name == "linear" and self.hidden:
            raise ValueError("linear has no hidden layers. Remove model.hidden.")
        return self

    def network_for(self, axes: int) -> str:
        """Return the name of the network for rows with this many axes."""
        flat = {"auto": "wide-deep", "mlp-or-cnn": "mlp"}.get(self.name)
        return self.name if not flat else flat if axes == 1 else "cnn"

    @property
    def raw_windows(self) -> bool:
        return self.windows == "raw" if self.windows else self.name in ("cnn", "gru")

    @property
    def arguments(self) -> dict[str, Any]:
        options = {} if self.name in MODEL_NAMES else self.options
        return options if self.hidden is None else options | {"hidden": self.hidden}


class TrainingSettings(Section):
    epochs: Count | None = setting(
        None, "Passes over a client's rows each round; 1 unless there are `steps`"
    )
    steps: Count | None = setting(
        None, "Optimiser steps each round; 20 for `wide-deep`, and for remaining time in large logs"
    )
    batch_size: Count | None = setting(None, "64 in those two cases, else 32")
    optimizer: Literal["adam", "sgd", "rmsprop"] | None = setting(
        None, "`rmsprop` for `wide-deep`, else `adam`; or `sgd`. The last two restart each round."
    )
    learning_rate: Positive = setting(0.003, "Of local training")
    weight_decay: NonNegative | None = setting(
        None, "As in AdamW. For `wide-deep` 0.3, falling beyond 5,000 rows; else 0."
    )
    exact_start: bool | None = setting(
        None,
        "Whether to begin with round 0's exact fit; else wherever that is safe",
    )
    class_weights: ClassWeights = setting(
        None, "`balanced`, or weights by class. They move predictions, not probabilities."
    )

    @model_validator(mode="after")
    def _epochs_or_steps(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give local work as epochs or as steps, not both.")
        return self


def override_epochs_and_steps(training: dict[str, Any]) -> dict[str, Any]:
    """Return a layer of training settings whose epochs or steps override both in lower layers."""
    if training.get("epochs") or training.get("steps"):
        return {"epochs": None, "steps": None} | training
    return training


class FederationSettings(Section):
    participation: PositiveShare = setting(1.0, "Share of the clients sampled each round")
    connect_timeout: Positive = setting(
        300.0, "Seconds to wait for nodes at the start, and for one to come back"
    )
    round_timeout: Positive = setting(3600.0, "Seconds to wait for replies. Keep it above 120.")
    clients: Names = setting([], "Real nodes to wait for at the start")
    quorum: Share = setting(
        0.0, "Share of those asked that a round needs; at least one. 0.5 in a deployment."
    )
    max_rows: Count = setting(1_000_000_000, "A client that claims more is refused")

    def quorum_size(self, clients: int) -> int:
        """Return how many of the clients make a quorum."""
        return max(1, math.ceil(round(self.quorum * clients, 9)))


class AggregationSettings(Section):
    method: Literal["mean", "median", "trimmed-mean"] = setting(
        "mean", "Or `median` or `trimmed-mean`, which ignore row counts"
    )
    trim: Annotated[float, Field(gt=0, lt=0.5)] = setting(
        0.2, "Share of clients dropped at each end, rounded up"
    )
    clip_norm: Positive | None = setting(None, "The largest L2 norm of a client's update")
    momentum: BelowOne | None = setting(
        None, "Server momentum; 0.8 for `wide-deep` unless the strategy has its own"
    )
    smoothing: BelowOne | None = setting(
        None, "Decay of the delivered average of weights; 0.7 for `wide-deep`"
    )


class EvaluationSettings(Section):
    folds: Annotated[int, Field(ge=0, le=20)] = setting(
        3, "Folds of sites, for the score at a new site; 0 for none"
    )
    local_models: bool = setting(True, "Whether each site also trains alone, to show its gain")
    reduced_models: bool = setting(
        True, "Whether to train again without leaks, and without unverified features"
    )
    importance: bool = setting(True, "Whether the report shows what the model relies on")

    @pydantic.field_validator("folds")
    @classmethod
    def _leaves_sites_to_train(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("one fold would hold out every site. Give 2 or more, or 0 for none.")
        return folds


class TrackSettings(Section):
    dissimilarity: bool = setting(
        False, "Record B-local dissimilarity, for which clients send a gradient"
    )
    test: bool = setting(False, "Record each round's test score, only to plot it")


def _with_strategy_sections(root: Root) -> Root:
    """Add each registered strategy's section, so that changing `strategy` needs no other edit."""
    sections: dict[str, Any] = {
        name: (each.section, each.section()) for name, each in STRATEGIES.items() if each.section
    }
    return pydantic.create_model(root.__name__, __base__=root, __module__=__name__, **sections)  # type: ignore


@_with_strategy_sections
class Settings(Section):
    format_version: int = setting(
        CONFIG_FORMAT, "Runs write it, so that a stored config keeps its release's defaults"
    )
    data: DataSettings
    model: Annotated[ModelSettings, Field(validate_default=True)] = ModelSettings()
    strategy: StrategyName = setting(
        "fedgen", "A [strategy](training.md#strategies) by name or import path"
    )
    from_: Annotated[str | None, Field(alias="from", min_length=1)] = setting(
        None, "An earlier run's folder, [to update](using-a-model.md#updating)"
    )
    rounds: Count = setting(100, "At most; 10 with `local` or `fedgen.guard: false`")
    patience: Count | None = setting(
        10, "Rounds without a lower validation loss before it stops; `null` if you give `rounds`"
    )
    deliver: Literal["best", "last"] = setting(
        "best", "The round of least validation loss, or `last` as with `fedgen.guard: false`"
    )
    calibrate: bool = setting(True, "Whether the probabilities of classes are recalibrated")
    seed: int = setting(0, "Fixes all randomness but keys and privacy noise")
    threshold: Threshold = setting(
        None, "`{sensitivity: 0.9}`, `{precision: 0.9}`, `f1`, `balanced-accuracy` or a probability"
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = setting(
        "auto", "`cpu`, `cuda` or `mps`. `auto` trains on CUDA if there is any."
    )
    training: TrainingSettings = TrainingSettings()
    federation: FederationSettings = FederationSettings()
    aggregation: AggregationSettings = AggregationSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    track: TrackSettings = TrackSettings()
    privacy: PrivacySettings = PrivacySettings()
    personal: personal_config.PersonalSettings = personal_config.PersonalSettings()
    # These registered sections are declared too, so that the code that reads them has types.
    fedgen: FedGenSettings = FedGenSettings()
    lgfl: personal_config.LGFLSettings = personal_config.LGFLSettings()
    finetune: personal_config.FineTuneSettings = personal_config.FineTuneSettings()
    ditto: personal_config.DittoSettings = personal_config.DittoSettings()
    strategy_options: Options = setting({}, "Keyword arguments for your own strategy")

    @property
    def global_strategy(self) -> str | None:
        """Return the strategy that trains the global model, or None for `local`."""
        if self.strategy in ADAPTING_STRATEGIES:
            return getattr(self, self.strategy).base
        return None if self.strategy == "local" else self.strategy

    @property
    def adaptation(self) -> str:
        """Return the method that makes personal models, with or without peer review."""
        return self.lgfl.method if self.strategy == "lgfl" else self.strategy

    @property
    def tunes_threshold(self) -> bool:
        return isinstance(self.threshold, str | dict)

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, given: Any) -> Any:
        """Migrate an older config, and default the settings that decide when training ends."""
        if not isinstance(given, dict):
            return given
        given, defaults = migrate_config(given), dict[str, Any]()
        # While the paper's rule closes a shortcut's mask, the validation loss rises.
        if isinstance(fedgen := given.get("fedgen"), dict) and fedgen.get("guard") is False:
            defaults = {"rounds": FIXED_ROUNDS, "deliver": "last"}
        if str(given.get("strategy")).lower() == "local":
            defaults["rounds"] = FIXED_ROUNDS
        if "rounds" in defaults | given:
            defaults["patience"] = None
        return defaults | given

    def with_min_count(self, least: int) -> Self:
        """Return the settings with `data.min-count` raised to a policy's smallest cell."""
        if self.data.min_count >= least or self.data.dataset:  # public data has nothing to hide
            return self
        return self.model_copy(update={"data": self.data.model_copy(update={"min_count": least})})

    def model_post_init(self, _: Any) -> None:
        if self.privacy.epsilon:
            vars(self)["data"] = self.data.read_by_cell()  # a frozen model takes no assignment

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        data = self.data
        if not (data.test_share or data.test or data.test_clients):
            raise ValueError("with data.test-share 0, give data.test or data.test-clients.")
        if self.tunes_threshold and not data.validation_share:
            raise ValueError("threshold is chosen on validation rows. Raise data.validation-share.")
        return self

    @model_validator(mode="after")
    def _fits_the_strategy(self) -> Self:
        if self.strategy == "lgfl" and not self.data.validation_share:
            raise ValueError("lgfl reviews models on validation rows. Raise data.validation-share.")
        registration = STRATEGIES.get(self.global_strategy or "")
        if registration and registration.weighs_updates and self.aggregation.method != "mean":
            raise ValueError(
                f"{self.global_strategy} has its own way to weigh updates, which "
                "aggregation.method would cancel. Use aggregation.clip-norm instead."
            )
        if self.strategy == "local" and self.from_:
            raise ValueError("local has no global model, so it cannot start from one.")
        if self.strategy == "local" and self.tunes_threshold:
            raise ValueError("local has no global model to choose a threshold for. Give a number.")
        return self

    @pydantic.field_validator("model")
    @classmethod
    def _network_for_traces(cls, model: ModelSettings, info: ValidationInfo) -> ModelSettings:
        """Give event logs the MLP, which does better than wide-deep at unseen sites."""
        is_log = (data := info.data.get("data")) and data.case and not model.raw_windows
        return (
            model.model_copy(update={"name": "mlp"}) if is_log and model.name == "auto" else model
        )

    @pydantic.field_validator("format_version")
    @classmethod
    def _readable_format(cls, version: int) -> int:
        if version != CONFIG_FORMAT:
            raise ValueError(
                f"this release reads formats up to {CONFIG_FORMAT}, not {version}. Upgrade fedgen."
            )
        return version
