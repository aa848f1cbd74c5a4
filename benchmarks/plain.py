"""FedAvg as PyTorch's tutorials would write it: the yardstick for every fast path."""

import torch
from torch import Tensor, nn

BATCH_SIZE, LEARNING_RATE = 32, 0.003

Rows = tuple[Tensor, Tensor]


def accuracy(network: nn.Module, rows: Rows) -> float:
    with torch.no_grad():
        return (network(rows[0]).argmax(dim=1) == rows[1]).float().mean().item()


def train_plainly(network: nn.Module, rows: Rows) -> None:
    """For one epoch."""
    optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    for picks in torch.randperm(len(rows[1]), device=rows[1].device).split(BATCH_SIZE):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(rows[0][picks]), rows[1][picks]).backward()
        optimizer.step()


def plain_round(network: nn.Module, clients: list[Rows]) -> None:
    start = {name: values.clone() for name, values in network.state_dict().items()}
    mean = {name: torch.zeros_like(values) for name, values in start.items()}
    total = sum(len(labels) for _, labels in clients)
    for rows in clients:
        network.load_state_dict(start)
        train_plainly(network, rows)
        for name, values in network.state_dict().items():
            mean[name] += values * (len(rows[1]) / total)
    network.load_state_dict(mean)
