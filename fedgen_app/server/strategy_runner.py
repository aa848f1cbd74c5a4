"""A strategy's turns in a round. Anyone may have written it, so each is seeded and checked."""

import logging
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import MASKS, Arrays, ModelState
from fedgen_app.queries.records import (
    ARRAYS,
    BUFFERS,
    FEATURE_COUNT,
    GRADIENT,
    ROUND,
    from_record,
    to_record,
)
from fedgen_app.queries.training import check_arrays
from fedgen_app.strategies.averaging import average_metrics
from fedgen_app.transport.cohort import CohortGrid

Metrics = dict[str, Any]
Configure = Callable[[int, ArrayRecord, ConfigRecord, Grid], Iterable[Message]]


@dataclass(frozen=True)
class ModelPayload:
    """A model ready to send: the part that a strategy sees, and the part that it does not."""

    arrays: ArrayRecord
    extras: RecordDict

    @classmethod
    def of(cls, number: int, state: ModelState) -> "ModelPayload":
        extras = RecordDict(
            {BUFFERS: to_record(state.buffers), ROUND: ConfigRecord({ROUND: number})}
        )
        return cls(to_record(state.learned), extras)

    def with_gradient_request(self, state: ModelState) -> "ModelPayload":
        blanks = {name: np.zeros_like(values) for name, values in state.weights.items()}
        return replace(self, extras=RecordDict({**self.extras, GRADIENT: to_record(blanks)}))

    def content(self) -> RecordDict:
        """For a request that no strategy makes."""
        return RecordDict({ARRAYS: self.arrays, **self.extras})


class StrategyRunner:
    def __init__(self, grid: Grid, strategy: Strategy, settings: Settings, features: int) -> None:
        self._grid = grid
        self._strategy = strategy
        self._settings = settings
        self._features = features

    def configure_train(
        self, number: int, payload: ModelPayload, nodes: list[int]
    ) -> list[Message]:
        return self._configure(self._strategy.configure_train, number, payload, nodes)

    def configure_evaluate(
        self, number: int, payload: ModelPayload, nodes: list[int]
    ) -> list[Message]:
        return (
            self._configure(self._strategy.configure_evaluate, number, payload, nodes)
            if nodes
            else []
        )

    def aggregate_train(
        self, number: int, state: ModelState, replies: list[Message], buffers: Arrays
    ) -> tuple[ModelState, Metrics]:
        """The very `state` comes back if the strategy gives no model."""
        metrics = average_metrics(replies)
        with self._calling(number):
            arrays, own_metrics = self._strategy.aggregate_train(number, replies)
            if arrays is not None:
                state = self._accept(arrays, state, buffers)
            return state, _merged(metrics, own_metrics)

    def aggregate_evaluate(self, number: int, replies: list[Message]) -> Metrics:
        if not replies:
            return {}
        metrics = average_metrics(replies)
        with self._calling(number):
            return _merged(metrics, self._strategy.aggregate_evaluate(number, replies))

    def _configure(
        self, configure: Configure, number: int, payload: ModelPayload, nodes: list[int]
    ) -> list[Message]:
        cohort = CohortGrid(
            self._grid, nodes, payload.extras, self._settings.federation.connect_timeout
        )
        config = ConfigRecord({"server-round": number, FEATURE_COUNT: self._features})
        with self._calling(number):
            # A copy, since strategies keep and change the record that they are given.
            return cohort.admit(
                configure(number, ArrayRecord(dict(payload.arrays)), config, cohort)
            )

    def _accept(self, arrays: ArrayRecord, old: ModelState, buffers: Arrays) -> ModelState:
        template = dict(old.learned)
        if MASKS in arrays:
            template[MASKS] = np.zeros(self._features, dtype=np.float32)
        # Flower's server optimisers return double precision, which may overflow only now.
        with np.errstate(over="ignore"):
            typed = {
                name: values.astype(template.get(name, values).dtype)
                for name, values in from_record(arrays).items()
            }
        if fault := check_arrays(to_record(typed), to_record(template)):
            raise FedGenError(f"The model from the strategy {self._settings.strategy} {fault}.")
        return ModelState.from_learned({name: typed[name] for name in template}, buffers)

    @contextmanager
    def _calling(self, number: int) -> Iterator[None]:
        """Flower's strategies sample with the global `random`, and log several lines a round."""
        logger = logging.getLogger("flwr")
        level, generator = logger.level, random.getstate()
        logger.setLevel(logging.WARNING)
        random.seed(derive_seed(self._settings.seed, "strategy", number))
        try:
            with wrap_errors(f"The strategy {self._settings.strategy} failed in round {number}"):
                yield
        finally:
            logger.setLevel(level)
            random.setstate(generator)


def _merged(means: MetricRecord, from_strategy: MetricRecord | None) -> Metrics:
    return {**means, **MetricRecord(dict(from_strategy or {}))}  # which checks the types
