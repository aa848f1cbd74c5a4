"""Runs for the FedGen paper's experiments, through `fedgen compare`'s own parts.

All share one folder, so a run that two tables need is made once, and a stopped script goes on.
"""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedgen_app.comparison.command import run_trials
from fedgen_app.comparison.folder import ComparisonFolder
from fedgen_app.comparison.plan import Trial, plan_trials
from fedgen_app.comparison.table import Outcome, Row, make_rows
from fedgen_app.datasets.rows.recent import RecentFiles

PRESETS = ["sst2", "ag-news", "har", "water", "bpic"]
TITLES = {"sst2": "SST-2", "ag-news": "AG News", "har": "HAR", "water": "Water", "bpic": "BPIC"}
TITLES |= {"air": "Air", "heart": "Heart"}
BASELINES = {"erm": "ERM", "fedavg": "FedAvg", "fedprox": "FedProx", "oracle": "Oracle"}
OURS = {"fedgen-paper": "FedGen, paper's rule", "fedgen": "FedGen, guarded"}
STRICT = {"fedgen-mask": "FedGen, `unverified: mask`"}
RIVALS = {"fediir": "FedIIR", "fedsr": "FedSR", "fedgma": "FedGMA", "vrex": "V-REx", "afl": "AFL"}
NAMES = BASELINES | OURS | STRICT | RIVALS

Overrides = Mapping[str, Any]
Table = dict[tuple[str, ...], Row]  # by preset, case and strategy


class Store:
    def __init__(self, path: Path) -> None:
        self.folder = ComparisonFolder(path)

    def outcomes(self, trials: Sequence[Trial]) -> list[Outcome]:
        """Progress goes to standard error, so that the output is the tables alone."""
        with self.folder.locked(), redirect_stdout(sys.stderr):
            outcomes, failures = run_trials(trials, self.folder, os.cpu_count() or 1, RecentFiles())
            for title, reason in failures.items():
                print(f"Failed: {title}: {reason}")
        return outcomes

    def table(self, trials: Sequence[Trial]) -> Table:
        return {(*row.case.values(), row.strategy): row for row in make_rows(self.outcomes(trials))}


def trials_of(
    presets: Iterable[str],
    strategies: Iterable[str],
    overrides: Overrides | None = None,
    case: str = "",
    seeds: int = 3,
) -> list[Trial]:
    settings = {"device": "cpu", **(overrides or {})}
    return [
        replace(trial, case={"preset": preset, "case": case})
        for preset in presets
        for trial in plan_trials(preset, settings, list(strategies), seeds, {})
    ]
