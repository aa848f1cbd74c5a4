"""V-REx (Krueger et al. 2021) with clients as domains: minimise `mean(R) + lambda * var(R)`.

`R_k` is client k's loss at the global model. The objective's derivative by it weighs that client's
update: `1 / K + 2 * lambda * (R_k - mean(R)) / K`. A weight may be negative, and rows do not count.

Departures from the paper, which has no federation:
- The weights hold for a whole round of local steps.
- The penalty applies from round 1, with no warm-up.
"""

from collections.abc import Sequence

import numpy as np
from flwr.app import ConfigRecordValues, Message

from fedgen_app.common.errors import FedGenError
from fedgen_app.queries.records import REPORT_LOSS
from fedgen_app.strategies.averaging import start_losses
from fedgen_app.strategies.fedavg import FedAvg

MAX_WEIGHT = 1e9  # in units of an even share; beyond it the losses have diverged


class VREx(FedAvg):
    def __init__(self, penalty: float) -> None:
        self.penalty = penalty

    def local_training(self) -> dict[str, ConfigRecordValues]:
        return {REPORT_LOSS: True}

    def _reply_weights(self, replies: Sequence[Message]) -> Sequence[float]:
        losses = start_losses(replies)
        weights = 1 + 2 * self.penalty * (losses - losses.mean())
        if np.abs(weights).max() > MAX_WEIGHT:
            raise FedGenError("The clients' losses have diverged. Lower vrex.penalty.")
        return weights.tolist()
