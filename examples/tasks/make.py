"""Write the files that docs/tasks.md uses. Everything in them is made up."""

from pathlib import Path

import numpy as np
import pandas as pd

SITES = ["north", "south", "east", "west"]


def homes(count: int = 800) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    area, age = generator.lognormal(4.5, 0.45, count), generator.integers(0, 90, count)
    kind = generator.choice(["flat", "house"], count)
    price = 900 * area**1.2 * np.exp(0.3 * (kind == "house") - age / 200)
    price *= generator.lognormal(0, 0.15, count)
    columns = {"area": area.round(1), "age": age, "kind": kind, "price": price.round(-2)}
    return pd.DataFrame({"town": np.resize(SITES, count), **columns})


def load(hours: int = 600) -> pd.DataFrame:
    generator, times = (
        np.random.default_rng(1),
        pd.date_range("2025-03-01", periods=hours, freq="h"),
    )
    frames = []
    for level, name in enumerate(SITES):
        day = np.sin(2 * np.pi * (times.hour.to_numpy() - 9) / 24)
        drift = generator.normal(0, 0.8, hours).cumsum()
        demand = 100 + 10 * level + 20 * day + drift + generator.normal(0, 1.5, hours)
        stamps = times.strftime("%Y-%m-%d %H:%M")
        frames.append(pd.DataFrame({"station": name, "time": stamps, "kw": demand.round(1)}))
    return pd.concat(frames, ignore_index=True)


def patients(count: int = 1000) -> pd.DataFrame:
    generator = np.random.default_rng(2)
    age, stage = (
        generator.normal(62, 11, count).round(1),
        generator.choice(["I", "II", "III"], count),
    )
    hazard = np.exp(0.05 * (age - 62) + 0.7 * (stage == "II") + 1.4 * (stage == "III"))
    death = 2500 * (generator.exponential(size=count) / hazard) ** 0.8
    end = generator.uniform(300, 2500, count)
    outcome = {"days": np.ceil(np.minimum(death, end)).astype(int)}
    outcome["status"] = np.where(death <= end, "dead", "alive")
    return pd.DataFrame(
        {"hospital": np.resize(SITES, count), "age": age, "stage": stage, **outcome}
    )


def claims(count: int = 480) -> pd.DataFrame:
    generator, events = np.random.default_rng(3), []
    for number in range(count):
        is_doubtful = generator.random() < 0.45
        steps = ["Submit", *["Ask for papers"] * generator.poisson(1.6 if is_doubtful else 0.3)]
        is_rejected = generator.random() < (0.75 if is_doubtful else 0.1)
        steps += [
            "Inspect" if is_doubtful else "Check",
            "Reject" if is_rejected else "Pay",
            "Close",
        ]
        days = number / 3 + generator.gamma(4, 0.5 + is_doubtful, len(steps)).cumsum()
        stamps = (pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D")).strftime(
            "%Y-%m-%d %H:%M"
        )
        events += [
            (SITES[number % 4], f"C{number}", *each) for each in zip(steps, stamps, strict=True)
        ]
    return pd.DataFrame(events, columns=["office", "claim", "activity", "time"])


if __name__ == "__main__":
    for make in (homes, load, patients, claims):
        make().to_csv(Path(__file__).with_name(f"{make.__name__}.csv"), index=False)
