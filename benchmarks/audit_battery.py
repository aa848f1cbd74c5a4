"""The guard against FedAvg and the oracle, on real data with made-up columns.

    python benchmarks/audit_battery.py RECORD.jsonl [PART...]

A part is a data set, `long` or `hundred`. Every run is added to RECORD.jsonl, and none that is
there is repeated.
"""

import contextlib
import io
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from audit_cases import CASES, write_case
from audit_data import SOURCES
from audit_tables import print_tables
from runs import recorded

import fedgen_app
from fedgen_app.config.sources import load_settings
from fedgen_app.engines.audit import audit_locally

SEEDS = range(5)
METHODS: dict[str, dict[str, Any]] = {
    "guard": {},
    "mask": {"fedgen.unverified": "mask"},
    "fedavg": {"strategy": "fedavg"},
    "paper": {"fedgen.guard": False},
    "audit": {},  # and no training
}
# Every case has the guard. FedAvg without a made-up column is the oracle.
BESIDE_THE_GUARD = {
    "none": ["fedavg"],
    "stable": ["fedavg"],
    "one": ["fedavg"],
    "marker": ["fedavg"],
    "same-everywhere": ["mask"],
}
AUDITED_ONLY = ("cifar100", "fairface")
LONG, HUNDRED = ("watch", "heart", "air"), ("watch", "har", "air", "sst2")


class Run(NamedTuple):
    data: str
    case: str
    method: str
    skew: bool
    seed: int
    rounds: int = 10
    sites: int | None = None  # made up, in place of the data's own; a tenth of them train a round


def runs_of(part: str) -> list[Run]:
    if part == "long":
        return [
            Run(data, "one", method, False, seed, rounds)
            for data, rounds, seed in product(LONG, (20, 200), SEEDS)
            for method in ["mask" if data == "heart" else "guard", *["paper"] * (data != "air")]
        ]
    if part == "hundred":
        cases = [("none", "fedavg"), ("none", "guard"), ("one", "guard"), ("one", "fedavg")]
        return [
            Run(data, case, method, skew, seed, rounds=20, sites=100)
            for data, (case, method), skew, seed in product(HUNDRED, cases, (False, True), SEEDS)
        ]
    runs = []
    for case, skew, seed in product(CASES, (False, True), SEEDS):
        methods = ["guard", *BESIDE_THE_GUARD.get(case, [])]
        if part == "heart" and case not in ("none", "stable"):  # too few rows to prove much
            methods.append("mask")
        if part in AUDITED_ONLY:
            methods = ["audit"]
        runs += [Run(part, case, method, skew, seed) for method in dict.fromkeys(methods)]
    return runs


def outcome_of(run: Run) -> dict[str, Any]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        config, added = write_case(Path(folder), run.data, run.case, run.skew, run.seed, run.sites)
        config |= METHODS[run.method] | {"rounds": run.rounds}
        if run.method == "audit":
            features = audit_locally(load_settings(config))["features"]
            return run._asdict() | {
                "added": added,
                "masked": [name for name, each in features.items() if each["masked"]],
                "verdicts": {name: each["verdict"] for name, each in features.items()},
            }
        if run.sites:
            config["federation.participation"] = 0.1
        summary = fedgen_app.run(config, out=Path(folder) / "run").summary
    return run._asdict() | {
        "accuracy": 100 * summary["test_accuracy"],
        "added": added,
        "masked": summary["suppressed"],
        "verdicts": summary["verdicts"],
    }


def outcomes_of(runs: list[Run], record: Path) -> list[dict[str, Any]]:
    known = recorded(outcome_of, runs, record, lambda each: Run(*map(each.get, Run._fields)))
    return [known[run] for run in runs]


if __name__ == "__main__":
    parts = sys.argv[2:] or [*SOURCES, "long", "hundred"]
    wanted = [run for part in parts for run in runs_of(part)]
    print_tables(outcomes_of(wanted, Path(sys.argv[1])))
