"""The server side: Flower strategies, and the one round loop that drives any of them."""

from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.strategies.fedgen import FedGen
from fedgen_app.strategies.fedprox import FedProx

__all__ = ["FedAvg", "FedGen", "FedProx"]
