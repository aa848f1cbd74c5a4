"""Where each kind of stack pays: an epoch of local training, against a plain loop.

It needs only torch and numpy, so it runs from a bare checkout, and on a GPU too:

PYTHONPATH=. python benchmarks/stacking.py [cpu | cuda | mps] [CLIENTS]
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from plain import BATCH_SIZE, LEARNING_RATE, plain_round
from torch import nn

from fedgen_app.common.determinism import make_deterministic
from fedgen_app.models.networks import CNN, GRU, MLP, ImageCNN
from fedgen_app.models.state import read_state
from fedgen_app.tasks.classification import Classification
from fedgen_app.training.batches import LocalWork, Rows
from fedgen_app.training.devices import choose_device
from fedgen_app.training.stacking import Stacking, choose_stacking, count_inputs
from fedgen_app.training.trainer import ClientJob, TrainConfig, Trainer

ROWS, REPEATS = 128, 5
CASES = [
    (MLP, (128,)),
    (partial(MLP, hidden=(256,)), (784,)),
    (partial(MLP, hidden=(512, 512)), (784,)),
    *((CNN, shape) for shape in [(16, 4), (128, 9), (256, 9), (128, 64)]),
    (partial(CNN, hidden=(256, 256)), (8, 9)),
    *((ImageCNN, (side, side, 3)) for side in (8, 16, 32)),
    *((GRU, shape) for shape in [(16, 4), (128, 9), (64, 512), (32, 2048)]),
    (partial(GRU, hidden=(256,)), (32, 9)),
]


def seconds(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def speed_ups(network: nn.Module, clients: list[Rows]) -> dict[Stacking, float]:
    """Medians of the ratios within each turn, after one turn to warm up."""
    device, start = clients[0].targets.device, read_state(network)
    jobs = [ClientJob(rows, seed) for seed, rows in enumerate(clients)]
    train_config = TrainConfig(
        Classification(classes=[]), LocalWork(BATCH_SIZE), "adam", LEARNING_RATE
    )
    feature_of = torch.arange(clients[0].inputs[:1].shape[-1], device=device)

    def train(stacking: Stacking) -> None:
        list(Trainer(network, feature_of, stacking).train(start, jobs, train_config))

    kinds: list[Stacking] = ["fused"] * isinstance(network, MLP) + ["batched", "lone"]
    plain = partial(plain_round, network, [(each.inputs, each.targets) for each in clients])
    works = [plain, *(partial(train, kind) for kind in kinds)]
    turns = np.array([[seconds(work, device) for work in works] for _ in range(1 + REPEATS)])[1:]
    return dict(zip(kinds, np.median(turns[:, :1] / turns[:, 1:], axis=0), strict=True))


def compare(device: torch.device, count: int) -> None:
    print("| Network | Row | Parameters | Numbers read in a step | `fused` | `batched` | `lone` |")
    print("|---|---|---|---|---|---|---|")
    for build, shape in CASES:
        network = build(shape[-1], 2).to(device)
        inputs, labels = torch.randn(count, ROWS, *shape), torch.randint(2, (count, ROWS))
        found = speed_ups(network, list(map(Rows, inputs.to(device), labels.to(device))))
        row = inputs[0, :1].to(device)
        cells = {kind: f"{ratio:.2f}" for kind, ratio in found.items()}
        chosen = choose_stacking(network, row, BATCH_SIZE)
        cells[chosen] = f"**{cells[chosen]}**"
        print(
            f"| {type(network).__name__} | {' by '.join(map(str, shape))}",
            f"{sum(each.numel() for each in network.parameters()):,}",
            f"{BATCH_SIZE * count_inputs(network, row):,}",
            *(cells.get(kind, "") for kind in ("fused", "batched", "lone")),
            sep=" | ",
            end=" |\n",
            flush=True,
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    make_deterministic(chosen_device := choose_device((sys.argv[1:] or ["auto"])[0]))
    compare(chosen_device, int((sys.argv[2:] or [10])[0]))
