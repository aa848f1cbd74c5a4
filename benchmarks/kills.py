"""`kill -9` at random moments of a run, then `fedgen resume`, against a run that was left alone."""

import json
import os
import random
import subprocess
import sysconfig
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from runs import print_table

from fedgen_app.results.checkpoint import Checkpoint
from fedgen_app.results.saved_model import SavedModel

FEDGEN = Path(sysconfig.get_path("scripts")) / "fedgen"
KILLS = 50
LONGER = ["strategy=lgfl", "rounds=40", "personal.rounds=12", "lgfl.patience=null"]
CASES = {
    "FedGen, then LGFL": LONGER,
    "FedAdam, then LGFL": [*LONGER, "lgfl.base=fedadam", "federation.participation=0.75"],
}
QUIET = {"stdout": subprocess.DEVNULL, "env": os.environ | {"OMP_NUM_THREADS": "1"}}


def started(case: str, out: Path) -> tuple[subprocess.Popen, float]:
    """Once its config is on the disk, and the seconds that took. Before that there is no run."""
    began = time.monotonic()
    options = [part for each in CASES[case] for part in ("--set", each)]
    process = subprocess.Popen([FEDGEN, "run", "--out", out, *options], **QUIET)
    while not (out / "config.yaml").exists() and process.poll() is None:
        time.sleep(0.002)
    return process, time.monotonic() - began


def result(out: Path) -> object:
    summary = json.loads((out / "summary.json").read_text())
    del summary["seconds_per_round"]
    files = [out / "model.safetensors", out / "best.safetensors", *out.glob("personal/*.s*")]
    hashes = {file.name: SavedModel.read(file).sha256 for file in files}
    return summary, hashes, (out / "metrics.jsonl").read_text()


def phase(out: Path) -> str:
    if not (file := out / "checkpoint.safetensors").exists():
        return "Before round 1"
    return (
        "Personalising"
        if Checkpoint.read(file).strategy.attributes.get("personal")
        else "Global rounds"
    )


def undisturbed(case: str) -> tuple[object, float, float]:
    with tempfile.TemporaryDirectory() as out:
        process, until_config = started(case, Path(out))
        since = time.monotonic()
        process.wait()
        return result(Path(out)), time.monotonic() - since, until_config


def killed(case: str, seed: int, seconds: float) -> tuple[str, object]:
    generator = random.Random(seed)
    while True:
        with tempfile.TemporaryDirectory() as folder:
            process, _ = started(case, out := Path(folder))
            time.sleep(generator.uniform(0, seconds))
            process.kill()
            process.wait()
            if (out / "summary.json").exists():  # too late to count
                continue
            when = phase(out)
            resumed = subprocess.run([FEDGEN, "resume", out], **QUIET)
            return when, None if resumed.returncode else result(out)


if __name__ == "__main__":
    phases, rows = ["Before round 1", "Global rounds", "Personalising"], []
    with ThreadPoolExecutor(2) as pool:
        calm_runs = list(pool.map(undisturbed, CASES))
        for number, (case, calm) in enumerate(zip(CASES, calm_runs, strict=True)):
            expected, seconds, until_config = calm
            seeds = range(number, KILLS, len(CASES))
            outcomes = list(pool.map(killed, [case] * len(seeds), seeds, [seconds] * len(seeds)))
            counts = Counter(when for when, _ in outcomes)
            same = sum(outcome == expected for _, outcome in outcomes)
            rows.append([case, *(counts[each] for each in phases), f"{same} of {len(seeds)}"])
            print(f"{case}: config after {until_config:.1f} s, then {seconds:.1f} s to the end")
    print_table(["Run", *phases, "Identical"], rows)
