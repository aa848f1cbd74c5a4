"""FedProx (Li et al. 2020): FedAvg, with `mu / 2 * |w - w_global|^2` added to the local loss."""

from flwr.app import ConfigRecordValues

from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.transport.contents import PROXIMAL_MU


class FedProx(FedAvg):
    def __init__(self, mu: float) -> None:
        self.mu = mu

    def local_training(self) -> dict[str, ConfigRecordValues]:
        return {PROXIMAL_MU: self.mu}
