"""Agnostic federated learning (Mohri, Sivek and Suresh 2019): train for the worst mix of clients.

It seeks `min_w max_p sum_k p_k * R_k(w)`, with `R_k` client k's loss. Each round, with `R` taken at
the global model, `p = project_to_simplex(p + step * R)` and `w = sum_k p_k * w_k / sum_k p_k`.

Departures from the paper:
- Clients take many steps a round, not one.
- The last model is delivered, not the mean of all of them.
- Clients who miss a round keep their shares.
"""

from collections.abc import Sequence

import numpy as np
from flwr.app import ConfigRecordValues, Message
from numpy.typing import NDArray

from fedgen_app.queries.records import REPORT_LOSS
from fedgen_app.strategies.averaging import start_losses
from fedgen_app.strategies.fedavg import FedAvg


class AFL(FedAvg):
    def __init__(self, step: float) -> None:
        self.step = step
        # By node, in units of an even share, so that one step suits any number of clients.
        self.mixture: dict[int, float] = {}

    def local_training(self) -> dict[str, ConfigRecordValues]:
        return {REPORT_LOSS: True}

    def _reply_weights(self, replies: Sequence[Message]) -> Sequence[float]:
        nodes = [reply.metadata.src_node_id for reply in replies]
        shares = np.array([self.mixture.get(node, 1.0) for node in nodes])
        if not shares.any():  # only clients without a share have answered
            return [1.0] * len(nodes)
        shares = project_to_simplex(shares + self.step * start_losses(replies), shares.sum())
        self.mixture.update(zip(nodes, shares.tolist(), strict=True))
        return shares.tolist()


def project_to_simplex(point: NDArray[np.float64], total: float) -> NDArray[np.float64]:
    """Return the nearest point whose coordinates are non-negative and sum to `total`."""
    point = point - point.max()  # or a huge loss would round `total` away
    thresholds = (np.cumsum(np.sort(point)[::-1]) - total) / np.arange(1, len(point) + 1)
    return np.maximum(point - thresholds.max(), 0)
