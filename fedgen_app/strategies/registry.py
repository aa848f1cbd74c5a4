"""From the `strategy` setting to a Strategy."""

from collections.abc import Callable

from flwr.serverapp import strategy as flower

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.config.settings import Settings
from fedgen_app.strategies import FedAvg, FedGen, FedProx
from fedgen_app.strategies.afl import AFL
from fedgen_app.strategies.erm import ERM
from fedgen_app.strategies.fedgma import FedGMA
from fedgen_app.strategies.fediir import FedIIR
from fedgen_app.strategies.fedsr import FedSR
from fedgen_app.strategies.lgfl import LGFL
from fedgen_app.strategies.personalized import Personalized, personal_method
from fedgen_app.strategies.robust import Robust
from fedgen_app.strategies.vrex import VREx

BUILT_IN: dict[str, Callable[[Settings], flower.Strategy]] = {
    "fedgen": lambda settings: FedGen(**dict(settings.fedgen)),
    "fedavg": lambda settings: FedAvg(),
    "fedprox": lambda settings: FedProx(settings.fedprox.mu),
    "fedavgm": lambda settings: flower.FedAvgM(**dict(settings.fedavgm)),
    "fedadam": lambda settings: flower.FedAdam(**dict(settings.fedadam)),
    "fedyogi": lambda settings: flower.FedYogi(**dict(settings.fedyogi)),
    "fedmedian": lambda settings: flower.FedMedian(),
    "fedtrimmedavg": lambda settings: flower.FedTrimmedAvg(**dict(settings.fedtrimmedavg)),
    "fediir": lambda settings: FedIIR(**dict(settings.fediir)),
    "fedsr": lambda settings: FedSR(**dict(settings.fedsr)),
    "fedgma": lambda settings: FedGMA(**dict(settings.fedgma)),
    "vrex": lambda settings: VREx(settings.vrex.penalty),
    "afl": lambda settings: AFL(settings.afl.step),
    "erm": lambda settings: ERM(),
}


def build_strategy(settings: Settings) -> flower.Strategy:
    base = _global(settings.global_strategy or "fedavg", settings)  # which `local` never runs
    if settings.aggregation.method != "mean":
        base = Robust(base, settings.aggregation)
    if settings.strategy == "lgfl":
        return LGFL(base, personal_method(settings), settings)
    if settings.strategy in PERSONAL_STRATEGIES:
        return Personalized(base, personal_method(settings))
    return base


def _global(name: str, settings: Settings) -> flower.Strategy:
    strategy = BUILT_IN[name](settings) if name in BUILT_IN else _imported(name, settings)
    for part in (strategy, *vars(strategy).values()):  # it may wrap another
        if isinstance(part, flower.FedAvg):
            # The round loop has chosen the clients. Flower's minimum of two would wait for more.
            part.min_train_nodes = part.min_evaluate_nodes = part.min_available_nodes = 1
    return strategy


def _imported(name: str, settings: Settings) -> flower.Strategy:
    factory = plugins.load(name)
    arguments = plugins.keywords(factory, settings.strategy_options, "strategy-options")
    with wrap_errors(f"Cannot build the strategy {name} from strategy-options"):
        strategy = factory(**arguments)
    if not isinstance(strategy, flower.Strategy):
        raise FedGenError(
            f"The strategy {name} gave a {type(strategy).__name__}. "
            "It must be a subclass of flwr.serverapp.strategy.Strategy, not of the legacy "
            "class in flwr.server."
        )
    return strategy
