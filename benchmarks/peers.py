"""FedAvg on a workload's encoded rows, by pfl and by a plain PyTorch loop. They only train.

Each returns the seconds of each round, and the last model's accuracy on the test rows.
"""

import contextlib
import io
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from workload import BATCH_SIZE, FEATURES, LEARNING_RATE

from fedgen_app.models.networks import MLP

Rows = tuple[Tensor, Tensor]
Outcome = tuple[list[float], float]


def read_rows(file: Path) -> Rows:
    with np.load(file) as stored:
        return torch.from_numpy(stored["inputs"]), torch.from_numpy(stored["labels"])


def read_clients(folder: Path) -> list[Rows]:
    return [read_rows(file) for file in sorted(folder.glob("*/train.npz"))]


def accuracy(network: nn.Module, rows: Rows) -> float:
    with torch.no_grad():
        return (network(rows[0]).argmax(dim=1) == rows[1]).float().mean().item()


def train_plainly(network: nn.Module, rows: Rows, batch_size: int = BATCH_SIZE) -> None:
    """One epoch, as PyTorch's tutorials would write it."""
    optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    for picks in torch.randperm(len(rows[1])).split(batch_size):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(rows[0][picks]), rows[1][picks]).backward()
        optimizer.step()


def plain_round(network: nn.Module, clients: list[Rows], batch_size: int = BATCH_SIZE) -> None:
    start = {name: values.clone() for name, values in network.state_dict().items()}
    mean = {name: torch.zeros_like(values) for name, values in start.items()}
    total = sum(len(labels) for _, labels in clients)
    for rows in clients:
        network.load_state_dict(start)
        train_plainly(network, rows, batch_size)
        for name, values in network.state_dict().items():
            mean[name] += values * (len(rows[1]) / total)
    network.load_state_dict(mean)


def plain_loop(folder: Path, rounds: int, seed: int) -> Outcome:
    torch.manual_seed(seed)
    network, clients, times = MLP(FEATURES, 2), read_clients(folder), [time.perf_counter()]
    for _ in range(rounds):
        plain_round(network, clients)
        times.append(time.perf_counter())
    return _gaps(times), accuracy(network, read_rows(folder / "test.npz"))


def pfl(folder: Path, rounds: int, seed: int) -> Outcome:
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    class Network(MLP):
        def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
            return nn.functional.cross_entropy(self(inputs), labels.long())

        def metrics(self, inputs: Tensor, labels: Tensor) -> dict[str, Weighted]:
            return {"accuracy": Weighted.from_unweighted(accuracy(self, (inputs, labels)))}

    class Stopwatch(TrainingProcessCallback):
        def after_central_iteration(self, *_: object, **__: object) -> tuple[bool, Metrics]:
            times.append(time.perf_counter())
            return False, Metrics()

    def shuffled(client: int) -> Dataset:
        order = torch.randperm(len(clients[client][1]))
        return Dataset([each[order] for each in clients[client]], user_id=str(client))

    torch.manual_seed(seed)
    network, clients, times = Network(FEATURES, 2), read_clients(folder), [time.perf_counter()]
    data = FederatedDataset(shuffled, get_user_sampler("minimize_reuse", list(range(len(clients)))))
    with contextlib.redirect_stdout(io.StringIO()):
        FederatedAveraging().run(
            # It evaluates in its first round alone, which is not timed.
            NNAlgorithmParams(rounds, rounds, len(clients), val_cohort_size=None),
            SimulatedBackend(data, data),
            PyTorchModel(network, torch.optim.Adam, torch.optim.SGD(network.parameters(), lr=1)),
            NNTrainHyperParams(
                local_num_epochs=1, local_learning_rate=LEARNING_RATE, local_batch_size=BATCH_SIZE
            ),
            NNEvalHyperParams(None),
            [Stopwatch()],
        )
    return _gaps(times), accuracy(network, read_rows(folder / "test.npz"))


def _gaps(times: list[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(times)]
