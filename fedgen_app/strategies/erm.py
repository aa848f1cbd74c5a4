"""Centralised training, the yardstick that has no federation: one model on everyone's rows.

A node pools the rows of all the training clients, so it runs only in a simulation. A round has as
many steps as the clients together would take, and every client replies with that one model.
"""

from flwr.app import ConfigRecordValues

from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.transport.contents import POOL


class ERM(FedAvg):
    def local_training(self) -> dict[str, ConfigRecordValues]:
        return {POOL: True}
