"""Compare the guard with FedAvg and the oracle, on real data with synthetic columns.

    python benchmarks/audit_battery.py RECORD.jsonl [PART...]

A part is a data set, `long` or `hundred`. Every run is added to RECORD.jsonl, and none that is
there is repeated.

At the unseen sites a shortcut agrees with the label in 10% of rows, and a marker is random. Every
method has the same settings, untuned. All the parts take about an hour.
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
from runs import PLAIN, recorded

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
# Every case has the guard. FedAvg without a synthetic column is the oracle.
EXTRA_METHOD = dict.fromkeys(["none", "stable", "one", "marker"], "fedavg")
EXTRA_METHOD["same-everywhere"] = "mask"
AUDITED_ONLY = ("cifar100", "fairface")
LONG = {"watch": ["guard", "paper"], "heart": ["mask", "paper"], "air": ["guard"]}
HUNDRED = ("watch", "har", "air", "sst2")


class Run(NamedTuple):
    data: str
    case: str
    method: str
    skew: bool
    seed: int
    rounds: int = 10
    sites: int | None = None  # simulated, in place of the data's own; a tenth train each round


def runs_of(part: str) -> list[Run]:
    if part == "long":
        return [
            Run(data, "one", method, False, seed, rounds)
            for data, rounds, seed in product(LONG, (20, 200), SEEDS)
            for method in LONG[data]
        ]
    if part == "hundred":
        cases = [("none", "fedavg"), ("none", "guard"), ("one", "guard"), ("one", "fedavg")]
        return [
            Run(data, case, method, skew, seed, rounds=20, sites=100)
            for data, (case, method), skew, seed in product(HUNDRED, cases, (False, True), SEEDS)
        ]
    runs = []
    for case, skew, seed in product(CASES, (False, True), SEEDS):
        methods = ["guard", EXTRA_METHOD.get(case, "guard")]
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
        config |= PLAIN | METHODS[run.method] | {"rounds": run.rounds}
        outcome = run._asdict() | {"added": added}
        if run.method == "audit":
            features = audit_locally(load_settings(config))["features"]
            masked = [name for name, each in features.items() if each["masked"]]
            verdicts = {name: each["verdict"] for name, each in features.items()}
            return outcome | {"masked": masked, "verdicts": verdicts}
        if run.sites:
            config["federation.participation"] = 0.1
        summary = fedgen_app.run(config, out=Path(folder) / "run").summary
    outcome["accuracy"] = 100 * summary["test_accuracy"]
    return outcome | {"masked": summary["suppressed"], "verdicts": summary["verdicts"]}


if __name__ == "__main__":
    parts = sys.argv[2:] or [*SOURCES, "long", "hundred"]
    runs, record = [run for part in parts for run in runs_of(part)], Path(sys.argv[1])
    known = recorded(outcome_of, runs, record, lambda each: Run(*map(each.get, Run._fields)))
    print_tables([known[run] for run in runs])
