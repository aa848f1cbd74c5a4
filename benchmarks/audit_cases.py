"""Write the battery's cases, with label skew and synthetic columns, as a user's own files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from audit_data import SETTINGS, table_of

SIMULATED_SITES = 5
AT_UNSEEN_SITES = 0.1


@dataclass(frozen=True)
class Maker:
    frame: pd.DataFrame
    generator: np.random.Generator

    @property
    def classes(self) -> int:
        return int(self.frame["label"].max()) + 1

    def by_site(self, *values: float) -> np.ndarray:
        """Assign the values to the training sites in turn, and return each row's."""
        names = sorted(set(self.frame["site"][~self.frame["unseen"]]))
        assigned = {name: values[index % len(values)] for index, name in enumerate(names)}
        return self.frame["site"].map(assigned).fillna(values[0]).to_numpy()

    def copy(self, codes: np.ndarray, agreement: Any) -> np.ndarray:
        others = (codes + self.generator.integers(1, self.classes, len(codes))) % self.classes
        return np.where(self.generator.random(len(codes)) < agreement, codes, others)

    def shortcut(self, agreement: Any) -> np.ndarray:
        rates = np.where(self.frame["unseen"], AT_UNSEEN_SITES, agreement)
        return self.copy(self.frame["label"].to_numpy(), rates)


def named(codes: np.ndarray) -> list[str]:
    return [f"kind-{code}" for code in codes]


def near_copies(make: Maker) -> list[Any]:
    codes = make.shortcut(make.by_site(0.8, 0.9))
    as_number = codes + make.generator.normal(0, 0.2, len(codes))
    return [named(codes), named(make.copy(codes, 0.95)), as_number]


def continuous(make: Maker) -> list[Any]:
    """Add noise that, with two classes, is as good as agreeing in 80% and 90% of rows."""
    return [make.shortcut(1.0) + make.generator.normal(0, make.by_site(0.6, 0.4))]


def drifting(make: Maker) -> list[Any]:
    progress = make.frame.groupby(["site", "unseen"])["moment"].rank(pct=True).to_numpy()
    return [named(make.shortcut(0.95 - 0.25 * progress))]


def marker(make: Maker) -> list[Any]:
    """Give each training site a value. At an unseen site, rows have any of those."""
    sites, unseen = make.frame["site"].to_numpy(), make.frame["unseen"].to_numpy()
    return [named(np.where(unseen, make.generator.choice(sites[~unseen], len(sites)), sites))]


CASES: dict[str, Callable[[Maker], list[Any]]] = {
    "none": lambda make: [],
    "stable": lambda make: [named(make.copy(make.frame["label"].to_numpy(), 0.85))],
    "one": lambda make: [named(make.shortcut(make.by_site(0.8, 0.9)))],
    "two": lambda make: [
        named(make.shortcut(make.by_site(*rates))) for rates in ((0.8, 0.9), (0.8, 0.8, 0.9, 0.9))
    ],
    "near-copies": near_copies,
    "continuous": continuous,
    "drifting": drifting,
    "marker": marker,
    "same-everywhere": lambda make: [named(make.shortcut(0.85))],
}


def with_sites(
    frame: pd.DataFrame, skew: bool, generator: np.random.Generator, sites: int | None
) -> pd.DataFrame:
    """Skew simulated sites by a Dirichlet of 0.5, and real ones by thinning their classes."""
    labels, unseen = frame["label"].to_numpy(), frame["unseen"].to_numpy()
    if sites or "site" not in frame:
        sites, owners = sites or SIMULATED_SITES, np.empty(len(frame), dtype=int)
        for label in np.unique(labels):
            shares = generator.dirichlet([0.5] * sites) if skew else None
            owners[labels == label] = generator.choice(sites, (labels == label).sum(), p=shares)
        return frame.assign(site=np.where(unseen, "new", [f"site-{each}" for each in owners]))
    if not skew:
        return frame
    codes = pd.factorize(frame["site"])[0]
    kept_share = generator.uniform(0.05, 1, (codes.max() + 1, labels.max() + 1))
    kept_share /= kept_share.max(axis=1, keepdims=True)
    return frame[unseen | (generator.random(len(frame)) < kept_share[codes, labels])]


def write_case(
    folder: Path, data: str, case: str, skew: bool, seed: int, sites: int | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Return the config and the synthetic columns' names. The seed alone fixes the real rows."""
    frame = with_sites(table_of(data), skew, np.random.default_rng([seed, 0]), sites)
    columns = CASES[case](Maker(frame, np.random.default_rng([seed, 1 + list(CASES).index(case)])))
    added = {f"added-{number}": values for number, values in enumerate(columns, start=1)}
    frame = frame.assign(**added)
    for name, rows in (("train", ~frame["unseen"]), ("test", frame["unseen"])):
        dropped = ["unseen"] if name == "train" else ["unseen", "site"]
        frame[rows].drop(columns=dropped).to_parquet(folder / f"{name}.parquet", index=False)
    config = {
        "data.train": str(folder / "train.parquet"),
        "data.test": str(folder / "test.parquet"),
        "data.client": "site",
        "data.time": "moment",
        "data.test-share": 0,
        "data.scaling": "standard",
        "data.split": "random",
        "training.steps": 20,
        "seed": seed,
    }
    # A tiny site with few classes has only a few of a category's values.
    allowed = {"data.allow-shift": list(added)} if sites else {}
    return config | allowed | SETTINGS.get(data, {}), list(added)
