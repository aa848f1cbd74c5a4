"""From the `strategy` setting to a Strategy."""

from collections.abc import Callable

from flwr.serverapp import strategy as flower

from fedgen_app import plugins
from fedgen_app.config.settings import Settings
from fedgen_app.errors import FedGenError, blaming
from fedgen_app.strategies import FedAvg, FedGen, FedProx

BUILT_IN: dict[str, Callable[[Settings], flower.Strategy]] = {
    "fedgen": lambda settings: FedGen(**dict(settings.fedgen)),
    "fedavg": lambda settings: FedAvg(),
    "fedprox": lambda settings: FedProx(settings.fedprox.mu),
    "fedavgm": lambda settings: flower.FedAvgM(**dict(settings.fedavgm)),
    "fedadam": lambda settings: flower.FedAdam(**dict(settings.fedadam)),
    "fedyogi": lambda settings: flower.FedYogi(**dict(settings.fedyogi)),
    "fedmedian": lambda settings: flower.FedMedian(),
    "fedtrimmedavg": lambda settings: flower.FedTrimmedAvg(**dict(settings.fedtrimmedavg)),
}


def build_strategy(settings: Settings) -> flower.Strategy:
    strategy = BUILT_IN.get(settings.strategy, _imported)(settings)
    for part in (strategy, *vars(strategy).values()):  # it may wrap another
        if isinstance(part, flower.FedAvg):
            # The round loop has chosen the clients. Flower's minimum of two would wait for more.
            part.min_train_nodes = part.min_evaluate_nodes = part.min_available_nodes = 1
    return strategy


def _imported(settings: Settings) -> flower.Strategy:
    factory = plugins.load(settings.strategy)
    arguments = plugins.keywords(factory, settings.strategy_options, "strategy-options")
    with blaming(f"Cannot build the strategy {settings.strategy} from strategy-options"):
        strategy = factory(**arguments)
    if not isinstance(strategy, flower.Strategy):
        raise FedGenError(
            f"The strategy {settings.strategy} gave a {type(strategy).__name__}. "
            "It must be a subclass of flwr.serverapp.strategy.Strategy, not of the legacy "
            "class in flwr.server."
        )
    return strategy
