"""The default run from launch to exit on each engine, and whether they deliver the same model."""

import json
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median

FEDGEN = Path(sysconfig.get_path("scripts")) / "fedgen"
REPEATS = 3


def timed_run(engine: str) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        command = [FEDGEN, "run", "--engine", engine, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        return seconds, json.loads(Path(out, "summary.json").read_text())["weights_sha256"]


if __name__ == "__main__":
    runs = [[timed_run("local"), timed_run("ray")] for _ in range(REPEATS)]
    local, ray = (median(pair[engine][0] for pair in runs) for engine in range(2))
    hashes = {sha256 for pair in runs for _, sha256 in pair}
    print(f"local {local:.1f} s, ray {ray:.1f} s: {ray / local:.1f} times")
    print(f"{len(hashes)} distinct weights_sha256 in {2 * REPEATS} runs")
