"""Anyone may have written a strategy, so each call to it is seeded and its result checked."""

import logging
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.common.seeds import derive_seed
from fedgen_app.config.settings import Settings
from fedgen_app.models.state import MASKS, ModelState
from fedgen_app.queries import records
from fedgen_app.queries.records import BUFFERS, ROUND, from_record, to_record
from fedgen_app.queries.training import check_arrays
from fedgen_app.strategies.averaging import average_metrics
from fedgen_app.tasks.base import Metrics
from fedgen_app.transport.cohort import CohortGrid

Configure = Callable[[int, ArrayRecord, ConfigRecord, Grid], Iterable[Message]]


@dataclass(frozen=True)
class ModelPayload:
    """A payload is a model ready to send. A strategy sees its `arrays`, but not its `extras`."""

    arrays: ArrayRecord
    extras: RecordDict

    @classmethod
    def of(cls, number: int, state: ModelState) -> "ModelPayload":
        buffers, config = to_record(state.buffers), ConfigRecord({ROUND: number})
        return cls(to_record(state.learned), RecordDict({BUFFERS: buffers, ROUND: config}))

    def with_record(self, name: str, record: ArrayRecord | ConfigRecord) -> "ModelPayload":
        return replace(self, extras=RecordDict({**self.extras, name: record}))

    def content(self) -> RecordDict:
        """Return the content of a request that no strategy makes."""
        return RecordDict({records.ARRAYS: self.arrays, **self.extras})


class StrategyRunner:
    def __init__(self, grid: Grid, strategy: Strategy, settings: Settings, features: int) -> None:
        self._grid, self._strategy = grid, strategy
        self._settings, self._features = settings, features

    def configure_train(self, number: int, model: ModelPayload, nodes: list[int]) -> list[Message]:
        return self._configure(self._strategy.configure_train, number, model, nodes)

    def configure_evaluate(
        self, number: int, model: ModelPayload, nodes: list[int]
    ) -> list[Message]:
        configure = self._strategy.configure_evaluate
        return self._configure(configure, number, model, nodes) if nodes else []

    def aggregate_train(
        self, number: int, state: ModelState, replies: list[Message], buffers: Arrays
    ) -> tuple[ModelState, Metrics]:
        """Return the new model and the metrics, or `state` itself if the strategy gives none."""
        metrics = average_metrics(replies)
        with self._calling(number):
            arrays, own_metrics = self._strategy.aggregate_train(number, replies)
            if arrays is not None:
                state = self._validated_model(arrays, state, buffers)
            return state, _merge(metrics, own_metrics)

    def aggregate_evaluate(self, number: int, replies: list[Message]) -> Metrics:
        if not replies:
            return {}
        metrics = average_metrics(replies)
        with self._calling(number):
            return _merge(metrics, self._strategy.aggregate_evaluate(number, replies))

    def _configure(
        self, configure: Configure, number: int, payload: ModelPayload, nodes: list[int]
    ) -> list[Message]:
        timeout = self._settings.federation.connect_timeout
        cohort = CohortGrid(self._grid, nodes, payload.extras, timeout)
        config = ConfigRecord({"server-round": number, records.FEATURE_COUNT: self._features})
        arrays = ArrayRecord(dict(payload.arrays))  # a copy, since strategies keep and change it
        with self._calling(number):
            return cohort.prepare(configure(number, arrays, config, cohort))

    def _validated_model(self, arrays: ArrayRecord, old: ModelState, buffers: Arrays) -> ModelState:
        template = dict(old.learned)
        if MASKS in arrays:
            template[MASKS] = np.zeros(self._features, dtype=np.float32)
        # Flower's server optimisers return double precision, which may overflow only now.
        with np.errstate(over="ignore"):
            typed = {
                name: values.astype(template.get(name, values).dtype)
                for name, values in from_record(arrays).items()
            }
        if problem := check_arrays(to_record(typed), to_record(template)):
            raise FedGenError(f"The model from the strategy {self._settings.strategy} {problem}.")
        return ModelState.from_learned({name: typed[name] for name in template}, buffers)

    @contextmanager
    def _calling(self, number: int) -> Iterator[None]:
        """Seed the global `random`, which Flower's strategies sample with, and mute their log."""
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


def _merge(means: MetricRecord, from_strategy: MetricRecord | None) -> Metrics:
    return {**means, **MetricRecord(dict(from_strategy or {}))}  # which checks the types
