"""FedGMA (Tenison, Francis and Rish 2021): go further wherever clients agree on the direction.

`w = mean(w_k) + rate * mean(d_k) * [|mean(sign(d_k))| >= agreement]`. Only the mean of signs
ignores row counts.

Departure from the paper: a client's update `d_k = w_k - w_global` stands for its gradient, so
clients send nothing more than in FedAvg.
"""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from fedgen_app.common.arrays import Arrays
from fedgen_app.queries.records import ARRAYS, from_record, to_record, views_of
from fedgen_app.strategies.averaging import Aggregated, arrays_from
from fedgen_app.strategies.fedavg import FedAvg


class FedGMA(FedAvg):
    def __init__(self, agreement: float, server_learning_rate: float) -> None:
        self.agreement, self.rate = agreement, server_learning_rate
        self.sent: Arrays = {}  # only during a round, or a checkpoint would hold two models

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.sent = views_of(arrays)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        replies = [reply for reply in replies if reply.has_content()]
        sent, self.sent = self.sent, {}
        arrays, metrics = super().aggregate_train(server_round, replies)
        if arrays is None:
            return None, None
        models, averaged = arrays_from(replies, ARRAYS), from_record(arrays)
        for name, mean in averaged.items():
            votes = sum(np.sign(model[name] - sent[name]) for model in models)
            agreed = np.abs(votes) >= round(self.agreement * len(models), 9)
            mean += self.rate * agreed * (mean - sent[name])
        return to_record(averaged), metrics
