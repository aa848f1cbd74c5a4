"""FedAvg (McMahan et al. 2017): `w = sum_k n_k / N * w_k`, over the clients that replied.

It asks every node that it is shown. Sampling, waiting and checking replies are the round loop's.

Departure from the paper: clients use `training.optimizer`, by default an Adam that starts afresh
each round, in place of plain SGD.
"""

import logging
from collections.abc import Iterable, Sequence

from flwr.app import (
    ArrayRecord,
    ConfigRecord,
    ConfigRecordValues,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedgen_app.queries.records import ARRAYS, CONFIG, to_record
from fedgen_app.queries.training import TRAIN, VALIDATE
from fedgen_app.strategies.averaging import arrays_from, average_arrays, average_metrics, row_counts


class FedAvg(Strategy):
    def local_training(self) -> dict[str, ConfigRecordValues]:
        """Config that picks the parts of local training. Without any it is cross-entropy alone."""
        return {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return _broadcast(
            TRAIN.name, arrays, ConfigRecord({**config, **self.local_training()}), grid
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        answers = [reply for reply in replies if reply.has_content()]
        if not answers:
            return None, None
        mean = average_arrays(arrays_from(answers, ARRAYS), self._reply_weights(answers))
        return to_record(mean), average_metrics(answers)

    def _reply_weights(self, replies: Sequence[Message]) -> Sequence[float]:
        """Each reply's say in the mean, on any scale."""
        return row_counts(replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return _broadcast(VALIDATE.name, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        answers = [reply for reply in replies if reply.has_content()]
        return average_metrics(answers) if answers else None

    def summary(self) -> None:
        logging.getLogger("flwr").info("\t└──> Local training: %s", self.local_training())


def _broadcast(
    message_type: str, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
) -> list[Message]:
    content = RecordDict({ARRAYS: arrays, CONFIG: config})
    return [Message(content, node, message_type) for node in grid.get_node_ids()]
