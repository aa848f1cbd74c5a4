"""1,000 and 10,000 clients of 64 rows, with the model of W100: time and memory, on Linux."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from runs import print_table
from workload import FEATURES, TEST_ROWS, TRAINING_SHARE, summary_of, write_workload

from fedgen_app.server import console

ROWS, SETTLED = 64, 3  # by which round all that is ever kept has been made
HEADS = ["Clients", "Before round 1 ends, s", "Of the processor, s", "Round, s", "Peak, GB"]
HEADS += ["Table, GB", "Encoded, GB"]


def measure(config: Path, clients: int, overrides: dict[str, Any]) -> list[str]:
    started, marks, processor = time.perf_counter(), [], []

    def note(*_: object) -> None:
        marks.append((time.perf_counter() - started, psutil.Process().memory_info().rss))
        processor.append(time.process_time())

    with mock.patch.object(console, "show_round", note):
        seconds = summary_of(config, overrides)["seconds_per_round"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    # The table holds every row as doubles. Rounds use the training and validation rows, as floats.
    rows = clients * round(ROWS / TRAINING_SHARE)
    table, encoded = 8 * FEATURES * (rows + TEST_ROWS), 4 * FEATURES * rows * 0.8
    held = [each / 1e9 for _, each in marks[SETTLED - 1 :]]
    return [
        f"{clients:,}",
        f"{marks[0][0]:.0f}",
        f"{processor[0]:.0f}",
        f"{seconds:.2f}",
        *(f"{each / 1e9:.2f}" for each in (peak, table, encoded, peak - table - encoded)),
        f"{held[0]:.3f}, {held[len(held) // 2]:.3f}, {held[-1]:.3f}",
    ]


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, which has a peak of its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def row_for(clients: int, overrides: dict[str, Any]) -> list[str]:
    with tempfile.TemporaryDirectory() as work:
        config = apart(write_workload, Path(work), [ROWS] * clients)
        return apart(measure, config, clients, overrides)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--participation", type=float, default=1)
    parser.add_argument("--clients", type=int, nargs="+", default=[1_000, 10_000])
    asked = parser.parse_args()
    settings = {"rounds": asked.rounds, "federation.participation": asked.participation}
    print_table(
        [*HEADS, "Beyond those, GB", f"Held after round {SETTLED}, midway and last, GB"],
        [row_for(clients, settings) for clients in asked.clients],
    )
