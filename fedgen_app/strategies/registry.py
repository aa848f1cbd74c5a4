"""Build the strategy that the settings name. `config/strategies.py` registers the names."""

from flwr.serverapp import strategy as flower

from fedgen_app.common import plugins
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.config.names import PERSONAL_STRATEGIES
from fedgen_app.config.settings import Settings
from fedgen_app.config.strategies import STRATEGIES
from fedgen_app.strategies.robust import Robust


def build_strategy(settings: Settings, personal: bool = True) -> flower.Strategy:
    strategy = _build_global(settings.global_strategy or "fedavg", settings)  # unused by `local`
    if settings.aggregation.method != "mean":
        strategy = Robust(strategy, settings.aggregation)
    if personal and settings.strategy in PERSONAL_STRATEGIES:
        strategy = plugins.load(STRATEGIES[settings.strategy].import_path)(strategy, settings)
    return strategy


def _build_global(name: str, settings: Settings) -> flower.Strategy:
    if name in STRATEGIES:
        strategy = plugins.load(STRATEGIES[name].import_path)(**dict(getattr(settings, name, {})))
    else:
        strategy = _build_imported(name, settings)
    for part in (strategy, *vars(strategy).values()):  # it may wrap another
        if isinstance(part, flower.FedAvg):
            # The round loop has chosen the clients. Flower's minimum of two would wait for more.
            part.min_train_nodes = part.min_evaluate_nodes = part.min_available_nodes = 1
    return strategy


def _build_imported(name: str, settings: Settings) -> flower.Strategy:
    factory = plugins.load(name)
    arguments = plugins.keyword_arguments(factory, settings.strategy_options, "strategy-options")
    with wrap_errors(f"Cannot build the strategy {name} from strategy-options"):
        strategy = factory(**arguments)
    if not isinstance(strategy, flower.Strategy):
        raise FedGenError(
            f"The strategy {name} gave a {type(strategy).__name__}. It must be a subclass of "
            "flwr.serverapp.strategy.Strategy, not of the legacy class in flwr.server."
        )
    return strategy
