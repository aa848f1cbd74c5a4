"""Inflict random faults on deployed runs, which must finish with nobody's help. It needs root.

PYTHONPATH=. python benchmarks/healing.py [--faults 50] [--deployments 3] [--seed 0]
"""

import argparse
import contextlib
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from runs import print_table

from tests.faults import Drill
from tests.tables import patients, write_sites

SITES = "abc"
FULL_SECONDS, LONG_CUTS, LONG_CUT = 20, 2, "A node's link is cut for 10 minutes"
Outcome = tuple[list[tuple[str, float]], list[bool]]  # each fault's seconds, and each run's match


def during(fault: contextlib.AbstractContextManager[None], seconds: float) -> None:
    with fault:
        time.sleep(seconds)


FAULTS: dict[str, Callable[[Drill, str], None]] = {
    "A node's link is cut for 10 s": lambda drill, site: during(drill.cut(site), 10),
    "A node loses power": lambda drill, site: drill.reboot(site),
    "A node shuts down and boots": lambda drill, site: drill.reboot(site, signal.SIGTERM),
    "A node's disk is full": lambda drill, site: during(drill.full_disk(site), FULL_SECONDS),
    "The server loses power": lambda drill, _: drill.reboot(),
    "The server shuts down and boots": lambda drill, _: drill.reboot(how=signal.SIGTERM),
    "The server's disk is full": lambda drill, _: during(drill.full_disk(), FULL_SECONDS),
    LONG_CUT: lambda drill, site: during(drill.cut(site), 600),
}


def endure(faults: list[str], seed: int) -> Outcome:
    """Run the default model again and again, until every fault has hit a run."""
    torch.set_num_threads(1)  # as several simulations share the cores
    generator, healed, matches, left = random.Random(seed), [], [], list(faults)
    with tempfile.TemporaryDirectory() as work, contextlib.ExitStack() as running:
        frames = {name: patients(400, seed=seed + ord(name)) for name in SITES}
        config = {"data": write_sites(Path(work, "sites"), **frames), "device": "cpu"}
        drill = Drill(Path(work), config | {"rounds": 25, "fedgen.trust": "dose"}, running)
        while left:
            drill.start(f"run-{len(matches)}")
            drill.await_progress()
            while left and not (drill.out / "model.safetensors").exists():
                time.sleep(generator.uniform(0, 1))
                FAULTS[fault := left.pop()](drill, generator.choice(SITES))
                healed.append((fault, drill.await_progress()))
                print(f"HEALED {seed}: {healed[-1]}", file=sys.stderr)
            real, simulated = drill.finish()
            matches.append(real == simulated)
            print(f"FINISHED {seed}: {matches}", file=sys.stderr)
    return healed, matches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--deployments", type=int, default=3, help="that run side by side")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    short = [each for each in FAULTS if each != LONG_CUT]
    drawn = random.Random(options.seed).choices(short, k=options.faults - LONG_CUTS)
    lanes = [drawn[index :: options.deployments] for index in range(options.deployments)]
    lanes += [[LONG_CUT]] * LONG_CUTS
    with multiprocessing.get_context("spawn").Pool(len(lanes)) as pool:
        found = pool.starmap(endure, [(e, 100 * options.seed + at) for at, e in enumerate(lanes)])
    seconds = {name: [s for healed, _ in found for n, s in healed if n == name] for name in FAULTS}
    rows = ([n, len(e), f"{median(e):.0f}", f"{max(e):.0f}"] for n, e in seconds.items() if e)
    print_table(["Fault", "Times", "Median to heal, s", "Longest, s"], rows)
    matches = [each for _, own in found for each in own]
    print(f"{sum(matches)} of {len(matches)} runs have the simulation's weights and metrics.")


if __name__ == "__main__":
    main()
