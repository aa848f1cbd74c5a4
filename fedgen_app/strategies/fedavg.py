"""FedAvg (McMahan et al. 2017): `w = sum_k n_k / N * w_k`, over the clients that replied.

It asks every node that it is shown. Sampling, waiting and checking replies are the round loop's.

Departure from the paper: clients use `training.optimizer`, by default an Adam that starts afresh
each round, in place of plain SGD.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.queries.records import ARRAYS, CONFIG, to_record
from fedgen_app.queries.training import TRAIN, VALIDATE
from fedgen_app.strategies import averaging
from fedgen_app.strategies.averaging import Aggregated, arrays_from, average_arrays, row_counts


class FedAvg(Strategy):
    def local_training(self) -> dict[str, Any]:
        """Return the config of local training. An empty one means the task's loss alone."""
        return {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        config = ConfigRecord({**config, **self.local_training()})
        return _broadcast(TRAIN.name, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        valid = [reply for reply in replies if reply.has_content()]
        if not valid:
            return None, None
        mean = average_arrays(arrays_from(valid, ARRAYS), self._reply_weights(valid))
        return to_record(mean), averaging.average_metrics(valid)

    def _reply_weights(self, replies: Sequence[Message]) -> Sequence[float]:
        """Return each reply's weight in the mean, on any scale."""
        return row_counts(replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return _broadcast(VALIDATE.name, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        valid = [reply for reply in replies if reply.has_content()]
        return averaging.average_metrics(valid) if valid else None

    def summary(self) -> None:
        logging.getLogger("flwr").info("\t└──> Local training: %s", self.local_training())


def _broadcast(kind: str, arrays: ArrayRecord, config: ConfigRecord, grid: Grid) -> list[Message]:
    content = RecordDict({ARRAYS: arrays, CONFIG: config})
    return [Message(content, node, kind) for node in grid.get_node_ids()]
