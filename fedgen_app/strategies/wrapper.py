"""A wrapper delegates everything to a base strategy, so that a subclass can add one thing."""

from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.models.state import ModelState
from fedgen_app.strategies.averaging import Aggregated
from fedgen_app.strategies.lifecycle import Federation, Lifecycle, State, hooks_of


class Wrapper(Strategy, Lifecycle):
    def __init__(self, base: Strategy) -> None:
        self.base = base

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.base.configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        return self.base.aggregate_train(server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.base.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return self.base.aggregate_evaluate(server_round, replies)

    def summary(self) -> None:
        self.base.summary()

    def prepare(self, federation: Federation) -> None:
        hooks_of(self.base).prepare(federation)

    def initialize(self, federation: Federation, model: ModelState) -> ModelState:
        return hooks_of(self.base).initialize(federation, model)

    def finalize(self, federation: Federation, model: ModelState) -> dict[str, Any]:
        return hooks_of(self.base).finalize(federation, model)

    def state_dict(self) -> State:
        return {f"base.{key}": value for key, value in hooks_of(self.base).state_dict().items()}

    def load_state_dict(self, state: State) -> None:
        own = {key.removeprefix("base."): state[key] for key in state if key.startswith("base.")}
        hooks_of(self.base).load_state_dict(own)
