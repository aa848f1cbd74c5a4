"""Seconds per round on W100, beside other simulators, and with clients of uneven sizes.

pip install pfl==0.6.0
python benchmarks/speed.py [in-process] [ray] [uneven] [cuda | mps]
"""

import json
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from peers import Outcome, flwr_run, pfl, plain_loop, stock_flower
from runs import FEDAVG, NOTHING_INJECTED, PAPER, print_table
from workload import W100, summary_of, write_for_peers, write_workload

from fedgen_app.engines.flwr_cli import app_folder

ROUNDS, REPEATS, CORES = 12, 3, os.cpu_count() or 1
SAME_ACCURACY = 0.01  # between any two runs. They differ only in how they shuffle.
FEDGEN = {"strategy": "fedgen"}
DEVICE_ROUNDS = 4  # few, so that `make gpu` stays short
SIZES = {
    "Even": W100,
    "Spread evenly in the logarithm": np.geomspace(1, 100, 100),
    "Ten large and 90 small": [100] * 10 + [1] * 90,
    "One large and 99 small": [100] + [1] * 99,
}

Contender = Callable[[], Outcome]


def in_process(config: Path, overrides: dict[str, Any]) -> Outcome:
    return _outcome(summary_of(config, {"rounds": ROUNDS} | overrides))


def under_flwr_run(config: Path, cpus_per_worker: int) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        keys = f"config='{config}' out='{scratch}/out' rounds={ROUNDS}"
        flwr_run(app_folder(Path(scratch)), keys, max(CORES, 2), cpus_per_worker)
        return _outcome(json.loads(Path(scratch, "out", "summary.json").read_text()))


def _outcome(summary: dict[str, Any]) -> Outcome:
    return [np.nan, summary["seconds_per_round"]], summary["test_accuracy"]


def race(contenders: dict[str, Contender], same_work: bool = True) -> None:
    """They take turns, each run in a new process. Ratios are to the first, turn by turn."""
    runs: dict[str, list[Outcome]] = {name: [] for name in contenders}
    for _ in range(REPEATS):
        for name, contender in contenders.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                runs[name].append(pool.apply(contender))
    seconds = {name: np.array([median(each[1:]) for each, _ in runs[name]]) for name in runs}
    accuracies = {name: [accuracy for _, accuracy in runs[name]] for name in runs}
    first = next(iter(seconds.values()))
    print_table(
        ["", "Round, s", "Times the first", "Accuracy, %"],
        (
            [
                name,
                f"{median(seconds[name]):.3g}",
                "{1:.3g} ({0:.3g} to {2:.3g})".format(*np.quantile(own / first, [0, 0.5, 1])),
                f"{min(accuracies[name]):.1%} to {max(accuracies[name]):.1%}".replace("%", ""),
            ]
            for name, own in seconds.items()
        ),
    )
    if same_work and np.ptp(list(accuracies.values())) > SAME_ACCURACY:
        sys.exit("The accuracies differ, so these did not all do the same work.")


def race_in_process(folder: Path) -> None:
    write_for_peers(config := write_workload(folder))
    race(
        {
            "fedgen, FedAvg": partial(in_process, config, FEDAVG),
            "fedgen, FedGen": partial(in_process, config, FEDGEN),
            "pfl": partial(pfl, folder, ROUNDS, CORES),
            "pfl, on one thread": partial(pfl, folder, ROUNDS, 1),
            "Plain loop, on one thread": partial(plain_loop, folder, ROUNDS, 1),
        }
    )
    # It masks real features here, so its accuracy is its own.
    paper = partial(in_process, config, FEDGEN | PAPER)
    race({"fedgen, FedAvg": partial(in_process, config, FEDAVG), "Paper's rule": paper}, False)


def race_on_ray(folder: Path) -> None:
    write_for_peers(config := write_workload(folder))
    race(
        {
            "fedgen, a worker per core": partial(under_flwr_run, config, 1),
            "fedgen, Flower's default": partial(under_flwr_run, config, 2),
            "Stock, a worker per core": partial(stock_flower, folder, ROUNDS, 1),
            "Stock, Flower's default": partial(stock_flower, folder, ROUNDS, 2),
        }
    )


def race_uneven(folder: Path) -> None:
    contenders: dict[str, Contender] = {}
    for name, shares in SIZES.items():
        sizes = np.round(np.divide(shares, sum(shares)) * sum(W100)).astype(int).tolist()
        (folder / name).mkdir()
        config = write_workload(folder / name, sizes)
        contenders[f"{name}: {min(sizes)} to {max(sizes)}"] = partial(in_process, config, FEDAVG)
    race(contenders, same_work=False)


def race_devices(accelerator: str, folder: Path) -> None:
    config = write_workload(folder)
    raw = FEDAVG | NOTHING_INJECTED
    for name, job in {
        "W100, FedAvg": (config, FEDAVG),
        "watch, CNN": ("watch", raw | {"model.name": "cnn"}),
        "watch, GRU": ("watch", raw | {"model.name": "gru"}),
    }.items():
        contenders: dict[str, Contender] = {
            f"{name}, {device}": partial(
                in_process, job[0], job[1] | {"device": device, "rounds": DEVICE_ROUNDS}
            )
            for device in (accelerator, "cpu")
        }
        race(contenders, same_work=False)


if __name__ == "__main__":
    races = {"in-process": race_in_process, "ray": race_on_ray, "uneven": race_uneven}
    on_devices = {each: partial(race_devices, each) for each in ("cuda", "mps")}
    for chosen in sys.argv[1:] or races:
        with tempfile.TemporaryDirectory() as work:
            (races | on_devices)[chosen](Path(work))
