"""Fill in the settings whose defaults depend on the network and the strategy."""

from dataclasses import dataclass
from typing import Self

from fedgen_app.config.settings import Settings, TrainingSettings
from fedgen_app.config.strategies import STRATEGIES

BATCH_SIZE = 32
# These were chosen on 30 tables: the training sites of benchmarks/natural.py, other public tables
# and a made-up one.
WIDE_DEEP_STEPS, WIDE_DEEP_BATCH_SIZE = 20, 64
WEIGHT_DECAY, FULL_DECAY_ROWS = 0.3, 5000  # like any prior, it counts for less with more rows
MOMENTUM, SMOOTHING = 0.8, 0.7
# An epoch over a log's prefixes shows each case dozens of times, and memorises its end before any
# validation can stop that. So a round takes a step for this many prefixes, and at least 20.
PREFIXES_PER_STEP = 4000
FITTED_NETWORKS = ("wide-deep", "linear")  # which have a part that can be fitted exactly


@dataclass(frozen=True)
class Recipe:
    network: str
    training: TrainingSettings  # with its batch size, optimizer and weight decay set
    exact_start: bool
    momentum: float
    smoothing: float
    rounds: int  # at most
    recalibrates: bool

    @classmethod
    def of(cls, settings: Settings, axes: int, rows: int) -> Self:
        network, aggregation = settings.model.network_for(axes), settings.aggregation
        training, is_wide_deep = settings.training, network == "wide-deep"
        # An imported strategy may clip or add noise, so nothing of the model bypasses it unasked.
        registered = STRATEGIES.get(settings.global_strategy or "fedavg")
        defaults = {
            "batch_size": WIDE_DEEP_BATCH_SIZE if is_wide_deep else BATCH_SIZE,
            "steps": WIDE_DEEP_STEPS if is_wide_deep and not training.epochs else None,
            "optimizer": "rmsprop" if is_wide_deep and registered else "adam",
            "weight_decay": WEIGHT_DECAY * min(FULL_DECAY_ROWS / max(rows, 1), 1) * is_wide_deep,
        }
        data, is_long = settings.data, rows > PREFIXES_PER_STEP and not training.epochs
        if data.derive == "remaining-time" and not data.prefix and is_long and not is_wide_deep:
            steps = max(WIDE_DEEP_STEPS, rows // PREFIXES_PER_STEP)
            defaults |= {"steps": steps, "batch_size": WIDE_DEEP_BATCH_SIZE}
        unset = {key: each for key, each in defaults.items() if getattr(training, key) is None}
        exact = network in FITTED_NETWORKS and _or(training.exact_start, not start_risk(settings))
        is_regression = exact and network == "linear"  # which the exact fit finishes
        has_momentum = is_wide_deep and registered and not registered.server_optimizer
        return cls(
            network,
            training.model_copy(update=unset),
            bool(exact),
            _or(aggregation.momentum, MOMENTUM if has_momentum else 0),
            _or(aggregation.smoothing, SMOOTHING if is_wide_deep else 0),
            0 if is_regression else settings.rounds,
            # Validation counts are unweighted, and would undo the weights.
            settings.calibrate and not (is_regression or settings.data.weight),
        )


def start_risk(settings: Settings) -> str | None:
    """Return what an exact fit from plain sums over the sites would defeat, if anything."""
    strategy = settings.global_strategy or "fedavg"
    if strategy not in STRATEGIES:
        return "your strategy's aggregation"
    if limits_influence(settings):
        return "the limit on each site's influence"
    if strategy == "fedgen" and not settings.fedgen.guard:
        return "the masks that are yet to be learned"
    return None


def limits_influence(settings: Settings) -> bool:
    registered, aggregation = STRATEGIES.get(settings.global_strategy or ""), settings.aggregation
    return bool(
        (registered and registered.robust) or aggregation.method != "mean" or aggregation.clip_norm
    )


def _or(given: float | None, default: float) -> float:
    return default if given is None else given
