"""Time a whole default run, from command to report, beside pooled LightGBM with five folds.

pip install lightgbm
FEDGEN_DATA=... python benchmarks/default_run.py [NAME] [--repeats 3]

Each is a process of its own, so its imports count. They take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml
from audit_natural import config_in
from runs import print_table

PEER = Path(__file__).with_name("boosted_folds.py")


def seconds_of(arguments: list[str | Path], folder: str) -> tuple[float, float]:
    """Return the wall-clock time and the processor time."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime


def write_config(folder: str, name: str) -> None:
    keys = config_in(folder, (name, "natural", 0))
    data = {key.removeprefix("data."): keys[key] for key in keys if key.startswith("data.")}
    Path(folder, "config.yaml").write_text(yaml.safe_dump({"data": data}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name", nargs="?", default="gusto")
    parser.add_argument("--repeats", type=int, default=3)
    asked = parser.parse_args()
    commands: dict[str, list[str | Path]] = {
        "fedgen run": ["-m", "fedgen_app.cli", "run", "config.yaml"],
        "LightGBM, with early stopping": [PEER, "config.yaml", "--early-stopping"],
        "LightGBM, its defaults": [PEER, "config.yaml"],
    }
    with tempfile.TemporaryDirectory() as work:
        write_config(work, asked.name)
        turns = np.array(
            [[seconds_of(each, work) for each in commands.values()] for _ in range(asked.repeats)]
        )
    cells = np.median(np.concatenate([turns, turns[:, :1] / turns], axis=2), axis=0)
    print_table(
        ["", "Wall clock, s", "Processor, s", "fedgen over it, wall clock", "And processor"],
        ([name, *(f"{e:.1f}" for e in own)] for name, own in zip(commands, cells, strict=True)),
    )
