"""`fedgen check` on many files beside `pandas.read_csv`, in one process and without start-up."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from fedgen_app.cli.check import report
from fedgen_app.config.sources import load_settings

FILES, ROWS, COLUMNS, TURNS = 100, 3_000, 50, 5
WORDS = np.array(["north", "south", "east", "west", "centre"])


def numbers(generator: np.random.Generator, decimals: int) -> pd.DataFrame:
    values = generator.normal(size=(ROWS, COLUMNS - 1)).round(decimals)
    return pd.DataFrame(values).add_prefix("x").assign(label=np.where(values[:, 0] > 0, "a", "b"))


def mixed(generator: np.random.Generator, site: int) -> pd.DataFrame:
    """An identifier, a date, eight categories, ten counts, and numbers with 5% missing."""
    frame = numbers(generator, 2)
    frame["x1"] = [f"P{site}-{row}" for row in range(ROWS)]
    frame["x2"] = np.datetime64("2020-01-01") + generator.integers(0, 1500, ROWS)
    for place in range(3, 11):
        frame[f"x{place}"] = generator.choice(WORDS, ROWS)
    for place in range(11, 21):
        frame[f"x{place}"] = generator.poisson(3 * place - 30, ROWS)
    for place in range(21, COLUMNS - 1):
        frame[f"x{place}"] = frame[f"x{place}"].mask(generator.random(ROWS) < 0.05)
    return frame


TABLES: dict[str, Callable[[np.random.Generator, int], pd.DataFrame]] = {
    "Numbers with 4 decimals": lambda generator, site: numbers(generator, 4),
    "Numbers with all their digits": lambda generator, site: numbers(generator, 17),
    "Mixed": mixed,
}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(folder: Path) -> list[tuple[float, float]]:
    """Time both in turn. The first turn loads the modules, and does not count."""
    settings = load_settings({"data": {"train": str(folder / "*.csv")}})
    return [
        (
            seconds(lambda: list(report(settings, show_all=False))),
            seconds(lambda: [pd.read_csv(file) for file in folder.iterdir()]),
        )
        for _ in range(TURNS + 1)
    ][1:]


if __name__ == "__main__":
    print("| Table | `fedgen check`, s | `pandas.read_csv`, s | Ratio |\n" + "|---" * 4 + "|")
    for name, make in TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            for site in range(FILES):
                make(np.random.default_rng(site), site).to_csv(f"{folder}/{site}.csv", index=False)
            turns = measure(Path(folder))
        ours, theirs = map(median, zip(*turns, strict=True))
        ratios = [one / other for one, other in turns]
        spread = f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {spread} |", flush=True)
