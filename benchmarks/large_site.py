"""Measure the memory of one site with very many rows of 50 numbers, in a Parquet file, on Linux.

python benchmarks/large_site.py [ROWS]

Mapped files count as resident while memory is plentiful, but the system can take them back. So
this samples the anonymous memory, which it cannot.
"""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from runs import print_table
from scale import write_table

COLUMNS, SAMPLES_PER_SECOND = 50, 50
CONFIG = """\
data: {train: '*.parquet', label: outcome, ignore: [site]}
strategy: fedavg
model: mlp
rounds: 2
training: {steps: 1000}
"""


def peaks_of(command: list[str], folder: str) -> tuple[int, int]:
    """Return the most anonymous memory and the most resident memory, in bytes."""
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    peaks = {"RssAnon": 0, "VmRSS": 0}
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        for name, size in re.findall(r"(RssAnon|VmRSS):\s+(\d+)", status):
            peaks[name] = max(peaks[name], 1024 * int(size))
        time.sleep(1 / SAMPLES_PER_SECOND)
    if process.returncode:
        sys.exit(f"{command} failed")
    return peaks["RssAnon"], peaks["VmRSS"]


if __name__ == "__main__":
    rows = int((sys.argv[1:] or [10_000_000])[0])
    with tempfile.TemporaryDirectory() as work:
        with ProcessPoolExecutor(1) as maker:
            maker.submit(write_table, Path(work), rows, 1, 0, "parquet").result()
        Path(work, "config.yaml").write_text(CONFIG)
        peaks = peaks_of([sys.executable, "-m", "fedgen_app.cli", "run", "config.yaml"], work)
    encoded = 4 * COLUMNS * rows
    sizes = [f"{each / 1e9:.2f}" for each in (encoded, *peaks)]
    print_table(
        ["Rows", "Encoded, GB", "Anonymous, GB", "With the maps, GB", "Anonymous over encoded"],
        [[f"{rows:,}", *sizes, f"{peaks[0] / encoded:.2f}"]],
    )
