"""FedProx (Li et al. 2020): FedAvg, with `mu / 2 * |w - w_global|^2` added to the local loss.

Departures from the paper:
- Clients are drawn evenly and weighed by rows. Its analysis draws by rows and weighs evenly.
- A client that misses the deadline is left out, and sends no partial work.
"""

from flwr.app import ConfigRecordValues

from fedgen_app.queries.records import PROXIMAL_MU
from fedgen_app.strategies.fedavg import FedAvg


class FedProx(FedAvg):
    def __init__(self, mu: float) -> None:
        self.mu = mu

    def local_training(self) -> dict[str, ConfigRecordValues]:
        return {PROXIMAL_MU: self.mu}
