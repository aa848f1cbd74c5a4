"""Empirical risk minimisation (Vapnik 1991) is the centralised baseline.

One model minimises `sum_k n_k / N * R_k(w)`, the mean loss over everyone's rows. A node pools the
rows of all the training clients, so it runs only in a simulation, and every client replies with
that one model.

Departure from ordinary training: it goes in rounds, each with a fresh optimiser and as many steps
as the clients together would take.
"""

from flwr.app import ConfigRecordValues

from fedgen_app.queries.records import POOL
from fedgen_app.strategies.fedavg import FedAvg


class ERM(FedAvg):
    def local_training(self) -> dict[str, ConfigRecordValues]:
        return {POOL: True}
