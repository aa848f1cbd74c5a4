"""This package holds the Flower strategies, one method per file."""

from fedgen_app.strategies.fedavg import FedAvg
from fedgen_app.strategies.fedgen import FedGen
from fedgen_app.strategies.fedprox import FedProx

__all__ = ["FedAvg", "FedGen", "FedProx"]
