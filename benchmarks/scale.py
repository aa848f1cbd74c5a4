"""`fedgen run` on made-up tables of 50 columns: peak memory, and time against the row count.

The peer is pandas reading the same files, in the same way: a process of its own.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FEDGEN = Path(sysconfig.get_path("scripts")) / "fedgen"
ROWS = (100_000, 1_000_000)
# By name: files, columns that are categories of 20 values, and the extension.
TABLES = {
    "10 CSV files, numbers": (10, 0, "csv"),
    "1 CSV file, 10 of the columns categories": (1, 10, "csv"),
    "1 Parquet file, numbers": (1, 0, "parquet"),
}


def write_table(folder: Path, rows: int, files: int, categories: int, extension: str) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv, parquet

    generator, size = np.random.default_rng(0), rows // files
    words = np.array([f"value-{number}" for number in range(20)])
    for file in range(files):
        columns = {f"x{place}": generator.normal(size=size) for place in range(50 - categories)}
        columns |= {f"c{place}": generator.choice(words, size) for place in range(categories)}
        columns["outcome"] = sum(columns[f"x{place}"] for place in range(20)) > 0
        columns["site"] = generator.integers(10, size=size) if files == 1 else np.full(size, file)
        write = csv.write_csv if extension == "csv" else parquet.write_table
        write(pa.table(columns), folder / f"part-{file}.{extension}")
    config = f"data: {{train: '*.{extension}', label: outcome, client: site}}\n"
    config += "fedgen: {guard: false}\n"  # audit_cost.py times the audit
    config += "model: mlp\ncalibrate: false\n"
    config += "evaluation: {folds: 0, local-models: false, importance: false}\n"
    (folder / "config.yaml").write_text(config)


def measure(command: list[str | Path], folder: Path) -> tuple[float, float]:
    """Seconds, and peak resident memory in gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - started, usage.ru_maxrss * unit / 1e9


if __name__ == "__main__":
    print("| Table | Rows | On disk, GB | Run, s | Peak, GB | pandas' reading, s | Its peak, GB |")
    print("|---" * 7 + "|")
    for name, (files, categories, extension) in TABLES.items():
        for rows in ROWS:
            # A child starts with its parent's peak, so the table is made in another process.
            with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as maker:
                folder = Path(scratch)
                maker.submit(write_table, folder, rows, files, categories, extension).result()
                size = sum(file.stat().st_size for file in folder.iterdir()) / 1e9
                reading = f"[pandas.read_{extension}(f) for f in glob.glob('*.{extension}')]"
                ours = measure([FEDGEN, "run", "config.yaml"], folder)
                peer = measure([sys.executable, "-c", f"import glob, pandas; {reading}"], folder)
            cells = " | ".join(f"{seconds:.1f} | {peak:.2f}" for seconds, peak in (ours, peer))
            print(f"| {name} | {rows:,} | {size:.2f} | {cells} |", flush=True)
