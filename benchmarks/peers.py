"""FedAvg on a workload's encoded rows, by stock Flower, pfl and a plain loop. They only train.

Each returns the seconds of each round, and the last model's accuracy on the test rows.
"""

import contextlib
import io
import math
import multiprocessing
import re
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from plain import BATCH_SIZE, LEARNING_RATE, Rows, accuracy, plain_round
from torch import Tensor, nn
from workload import FEATURES

from fedgen_app.engines.flwr_cli import flwr
from fedgen_app.engines.superlink import private_superlink
from fedgen_app.models.networks import MLP

Outcome = tuple[list[float], float]

STOCK = Path(__file__).with_name("stock")


def read_rows(file: Path) -> Rows:
    with np.load(file) as stored:
        return torch.from_numpy(stored["inputs"]), torch.from_numpy(stored["labels"])


def read_clients(folder: Path) -> list[Rows]:
    return [read_rows(file) for file in sorted(folder.glob("*/train.npz"))]


def started(network: nn.Module, folder: Path) -> nn.Module:
    with np.load(folder / "start.npz") as stored:
        network.load_state_dict({name: torch.from_numpy(stored[name]) for name in stored})
    return network


def plain_loop(folder: Path, rounds: int, threads: int) -> Outcome:
    torch.set_num_threads(threads)
    network, clients = started(MLP(FEATURES, 2), folder), read_clients(folder)
    times = [time.perf_counter()]
    for _ in range(rounds):
        plain_round(network, clients)
        times.append(time.perf_counter())
    return _gaps(times), accuracy(network, read_rows(folder / "test.npz"))


def pfl(folder: Path, rounds: int, threads: int) -> Outcome:
    multiprocessing.current_process().name = "MainProcess"  # or pfl takes it for a data loader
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

    torch.set_num_threads(threads)
    network, clients = started(Network(FEATURES, 2), folder), read_clients(folder)
    times = [time.perf_counter()]
    # First, as the model tells pfl which framework it is to use.
    model = PyTorchModel(network, torch.optim.Adam, torch.optim.SGD(network.parameters(), lr=1))
    data = FederatedDataset(shuffled, get_user_sampler("minimize_reuse", list(range(len(clients)))))
    with contextlib.redirect_stdout(io.StringIO()):
        FederatedAveraging().run(
            # It evaluates in its first round alone, which is not timed.
            NNAlgorithmParams(rounds, rounds, len(clients), val_cohort_size=None),
            SimulatedBackend(data, data),
            model,
            NNTrainHyperParams(
                local_num_epochs=1, local_learning_rate=LEARNING_RATE, local_batch_size=BATCH_SIZE
            ),
            NNEvalHyperParams(None),
            [Stopwatch()],
        )
    return _gaps(times), accuracy(network, read_rows(folder / "test.npz"))


def stock_flower(folder: Path, rounds: int, cpus_per_worker: int) -> Outcome:
    nodes = len(list(folder.glob("*/train.npz")))
    keys = f"folder='{folder}' rounds={rounds} nodes={nodes} inputs={FEATURES} "
    log = flwr_run(STOCK, f"{keys} steps=0 validate=false", nodes, cpus_per_worker)
    times = [float(each) for each in re.findall(r"Round \d+/ ended at (\S+)", log)]
    return [math.nan, *_gaps(times)], float(re.findall(r"Accuracy (\S+)", log)[0])


def flwr_run(app: Path, keys: str, nodes: int, cpus_per_worker: int) -> str:
    """What it prints."""
    federation = f"num-supernodes={nodes} client-resources-num-cpus={cpus_per_worker}"
    arguments = ["--stream", "--run-config", keys, "--federation-config", federation]
    with private_superlink() as superlink:
        superlink.wait()
        return flwr(superlink.environment, "run", ".", *arguments, cwd=app)


def _gaps(times: list[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(times)]
