"""Measure a round of W100 against its arithmetic floor and pfl, in processor time on one thread.

pip install pfl==0.6.0
python benchmarks/floor.py

The floor is the round's matrix products at the rate that this core reaches on one large product.
Processor time changes little with what else the machine is doing.
"""

import tempfile
import time
import timeit
from itertools import pairwise
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
import torch
from peers import pfl
from runs import print_table
from workload import FEATURES, TRAINING_SHARE, W100, summary_of, write_for_peers, write_workload

from fedgen_app.server import console

ROUNDS, PFL_ROUNDS, REPEATS = 12, 3, 3
WIDTHS, VALIDATION_SHARE, SIDE = (FEATURES, 50, 50, 2), 0.1, 1024
DEFAULT = {"model.name": "wide-deep", "training.epochs": None, "training.batch-size": None}
DEFAULT |= {"rounds": 4}


def floor() -> float:
    weights = [before * after for before, after in pairwise(WIDTHS)]
    # Forwards, the weights' gradients, and the gradients of all layers' inputs but the first's.
    training = 3 * sum(weights) - weights[0]
    products = sum(W100) * (training + sum(weights) * VALIDATION_SHARE / TRAINING_SHARE)
    square = torch.randn(SIDE, SIDE)
    fastest = min(timeit.repeat(lambda: square @ square, timer=time.process_time, number=2)) / 2
    return products / SIDE**3 * fastest


def fedgen_round(config: Path, overrides: dict[str, object]) -> float:
    ends: list[float] = []

    def note(*_: object) -> None:
        ends.append(time.process_time())

    with mock.patch.object(console, "show_round", note):
        summary_of(config, {"rounds": ROUNDS} | overrides)
    return median(np.diff(ends))


def pfl_round(folder: Path) -> float:
    with mock.patch("time.perf_counter", time.process_time):
        return median(pfl(folder, PFL_ROUNDS, 1)[0][1:])


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as work:
        write_for_peers(config := write_workload(Path(work)))
        turns = np.array(
            [(fedgen_round(config, {}), floor(), pfl_round(Path(work))) for _ in range(REPEATS)]
        )
        default = fedgen_round(config, DEFAULT)
    names, ratios = ["fedgen, FedAvg", "The floor", "pfl"], np.sort(turns / turns[:, :1], axis=0).T
    rows = [
        [name, f"{median(own):.3g}", f"{median(ratio):.3g} ({ratio[0]:.3g} to {ratio[-1]:.3g})"]
        for name, own, ratio in zip(names, turns.T, ratios, strict=True)
    ]
    rows.append(["fedgen, `wide-deep`", f"{default:.3g}", f"{default / median(turns[:, 0]):.3g}"])
    print_table(["", "Round, s", "Times the first"], rows)
