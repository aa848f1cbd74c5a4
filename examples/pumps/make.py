"""Writes the tutorial's files. Every pump and reading in them is made up."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
PSI_PER_BAR = 14.5038


def pumps(prefix: str, count: int, seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    vibration, heat, pressure, age = generator.normal(size=(4, count))
    maker = generator.choice(["Alder", "Birch", "Cedar"], count)
    serviced = generator.random(count) < 0.6
    wear = vibration + heat - pressure + age + (maker == "Cedar") - serviced
    table = pd.DataFrame(
        {
            "pump_id": [f"{prefix}-{number:03d}" for number in range(1, count + 1)],
            "vibration": (4.5 + 1.1 * vibration).round(2),
            "temperature": (62 + 7 * heat).round(1),
            "pressure": (5.2 + 0.6 * pressure).round(2),
            "hours": (21_000 + 5_000 * age).round().astype(int),
            "maker": maker,
            "serviced": np.where(serviced, "yes", "no"),
            "outcome": np.where(wear + generator.normal(0, 0.7, count) > 1.6, "failed", "ran"),
        }
    )
    table.loc[generator.random(count) < 0.03, "temperature"] = np.nan
    return table


if __name__ == "__main__":
    pumps("N", 300, 1).to_csv(HERE / "sites/north.csv", index=False)
    south = pumps("S", 240, 2).rename(columns=str.title)
    south.to_csv(HERE / "sites/south.csv", index=False, sep=";", decimal=",", na_rep="n/a")
    east = pumps("E", 200, 3)
    east["pressure"] = (east["pressure"] * PSI_PER_BAR).round(1)
    east.to_csv(HERE / "sites/east.csv", index=False)
    pumps("W", 120, 4).to_csv(HERE / "west.csv", index=False)
