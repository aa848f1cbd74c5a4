"""FedIIR (Guo et al. 2023): clients add `gamma * |g - target|^2`, with `g` their head's gradient.

`target = smoothing * target + (1 - smoothing) * mean(g_k)` starts from zero, and `g_k` is taken
over all of a client's rows at the global model.

Departure from the paper: it gathers those gradients in a pass before each round. Here they come
back with the round's update, so the target is one round older and a round stays one exchange.
"""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from fedgen_app.common.arrays import Arrays
from fedgen_app.queries.records import ALIGNMENT, HEAD, HEAD_GRADIENT
from fedgen_app.strategies.averaging import Aggregated, arrays_from, average_arrays
from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.strategies.heads import attach_arrays, head_names


class FedIIR(FedAvg):
    def __init__(self, gamma: float, smoothing: float) -> None:
        self.gamma, self.smoothing = gamma, smoothing
        self.target: Arrays = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        head = head_names(arrays)
        self.target = self.target or {name: np.zeros(arrays[name].shape, "f4") for name in head}
        config = ConfigRecord({**config, HEAD: head[0], ALIGNMENT: self.gamma})
        messages = super().configure_train(server_round, arrays, config, grid)
        return attach_arrays(messages, HEAD_GRADIENT, self.target)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregated:
        if replies := [reply for reply in replies if reply.has_content()]:
            mean = average_arrays(arrays_from(replies, HEAD_GRADIENT), [1] * len(replies))
            self.target = {
                name: self.smoothing * old + (1 - self.smoothing) * mean[name]
                for name, old in self.target.items()
            }
        return super().aggregate_train(server_round, replies)
