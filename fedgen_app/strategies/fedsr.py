"""FedSR (Nguyen, Torr and Lim 2022): a noisy representation, kept small and alike within a class.

In training the head reads a Gaussian `z`, and clients add `l2 * |z| + cmi * KL(z, r_y)`, with `r_y`
a learned Gaussian for the row's class.

Departure from the paper: the mean of `z` is what the head would have read, and its spread is a
linear layer on that. The extra weights are averaged like the model's and stay with the strategy,
so the delivered network is the usual one and predicts from the mean.
"""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from fedgen_app.common.arrays import Arrays
from fedgen_app.models.state import CLASS_MEANS, CLASS_SPREADS, SPREAD_BIAS, SPREAD_WEIGHT
from fedgen_app.queries.records import EXTRA_WEIGHTS, HEAD, REPRESENTATION_CMI, REPRESENTATION_L2
from fedgen_app.strategies.averaging import Aggregated, arrays_from, average_arrays, row_counts
from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.strategies.heads import attach_arrays, head_names


class FedSR(FedAvg):
    def __init__(self, l2: float, cmi: float) -> None:
        self.l2, self.cmi = l2, cmi
        self.extras: Arrays = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        head = head_names(arrays)[0]
        self.extras = self.extras or _initial_extras(*arrays[head].shape)
        terms = {REPRESENTATION_L2: self.l2, REPRESENTATION_CMI: self.cmi}
        config = ConfigRecord({**config, HEAD: head, **terms})
        messages = super().configure_train(server_round, arrays, config, grid)
        return attach_arrays(messages, EXTRA_WEIGHTS, self.extras)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        if replies := [reply for reply in replies if reply.has_content()]:
            self.extras = average_arrays(arrays_from(replies, EXTRA_WEIGHTS), row_counts(replies))
        return super().aggregate_train(server_round, replies)


def _initial_extras(classes: int, units: int) -> Arrays:
    """Start each class as a standard normal: the softplus of `log(e - 1)` is 1."""
    return {
        SPREAD_WEIGHT: np.zeros((units, units), np.float32),
        SPREAD_BIAS: np.zeros(units, np.float32),
        CLASS_MEANS: np.zeros((classes, units), np.float32),
        CLASS_SPREADS: np.full((classes, units), np.log(np.e - 1), np.float32),
    }
