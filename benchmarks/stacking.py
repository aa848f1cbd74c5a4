"""Local training as a stack, against the same trainer taking one client at a time."""

import time

import torch
from torch import nn

from fedgen_app.models.networks import MLP
from fedgen_app.models.state import read_state
from fedgen_app.training.batches import LocalWork, Rows
from fedgen_app.training.trainer import Learner, Recipe, Trainer

CLIENTS, ROWS, INPUTS, REPEATS = 100, 640, 128, 5


class Unstackable(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = MLP(INPUTS, 2)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.inner(inputs)


def best_seconds(network: nn.Module, learners: list[Learner]) -> float:
    trainer, start = Trainer(network, torch.arange(INPUTS)), read_state(network)
    timings = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        trainer.train(start, learners, Recipe(LocalWork(batch_size=32), "adam", 0.003))
        timings.append(time.perf_counter() - started)
    return min(timings)


if __name__ == "__main__":
    torch.manual_seed(0)
    clients = [
        Learner(Rows(torch.randn(ROWS, INPUTS), torch.randint(2, (ROWS,))), seed)
        for seed in range(CLIENTS)
    ]
    stacked, plain = best_seconds(MLP(INPUTS, 2), clients), best_seconds(Unstackable(), clients)
    print(f"stacked {stacked:.3f} s, one at a time {plain:.3f} s: {plain / stacked:.1f} times")
