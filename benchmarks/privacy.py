"""What secure aggregation and differential privacy cost, on real tables with natural sites.

pip install lightgbm
FEDGEN_DATA=... python benchmarks/privacy.py secure [--seeds 5] [--record FILE]
FEDGEN_DATA=... python benchmarks/privacy.py private [--seeds 5] [--record FILE]
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
import torch
from natural import HOSPITALS, TABLES, config_of, timed_run
from runs import NO_EXTRAS, Overrides, print_table, recorded
from threadpoolctl import threadpool_limits

import fedgen_app

EPSILONS = (1, 3, 8)
TARGETS = ["gusto", "stroke_ist", "icu2012_table"]
HEADLINES = {"bike_sharing": "test_r2", "tcga_brca": "test_c_index"}
BY_GROUP = "stroke_ist, by hospital"
Case = tuple[str, str, str, int]  # the part, a table, any hospital that is held out, and a seed


def secure(config: Any, overrides: Overrides) -> dict[str, Any]:
    kept = ("test_auc", "seconds", "exchanges", "delivered_round", "start", "privacy")
    modes = {"plain": False, "secure": True}
    runs = {
        name: timed_run(config, overrides | {"privacy.secure-aggregation": mode})
        for name, mode in modes.items()
    }
    return {name: {key: run[key] for key in kept} for name, run in runs.items()}


def private(name: str, config: Any, overrides: Overrides) -> dict[str, Any]:
    """Score each model without noise too, where the unseen sites' rows are."""
    data, key = config["data"], HEADLINES.get(name, "test_auc")
    rows = pd.read_parquet(data["train"])
    rows = rows[rows[data["client"]].astype(str).isin(list(map(str, data["test-clients"])))]
    found: dict[str, Any] = {"plain": timed_run(config, overrides | NO_EXTRAS)[key]}
    if name != BY_GROUP:
        overrides = overrides | {"data.group": []}
    for epsilon in EPSILONS:
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
            try:
                model = fedgen_app.run(config, overrides | {"privacy.epsilon": epsilon}, out=out)
            except fedgen_app.FedGenError as error:
                found[str(epsilon)] = {"error": str(error)}
                continue
            exact = model.evaluate(rows.dropna(subset=data["label"]))[key.removeprefix("test_")]
            found[str(epsilon)] = {"exact": exact, "reported": model.summary[key]}
    return found


def measure(case: Case) -> dict[str, Any]:
    part, name, hospital, seed = case
    config, overrides = config_of(name.partition(",")[0], hospital)
    overrides |= {"seed": seed}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        found = secure(config, overrides) if part == "secure" else private(name, config, overrides)
    return found | {"case": case}


def secure_row(name: str, results: list[dict[str, Any]]) -> list[object]:
    def mean(mode: str, key: str) -> float:
        return fmean(each[mode][key] for each in results)

    gaps = [100 * (each["secure"]["test_auc"] - each["plain"]["test_auc"]) for each in results]
    return [
        name,
        len(results[0]["secure"]["privacy"]["cohorts"]),
        *(f"{100 * mean(mode, 'test_auc'):.2f}" for mode in ("plain", "secure")),
        f"{max(map(abs, gaps)):.2f}",
        f"{sum(abs(each) <= 0.2 for each in gaps)} of {len(gaps)}",
        " and ".join(f"{mean(mode, 'exchanges'):.0f}" for mode in ("plain", "secure")),
        f"{mean('secure', 'seconds') / mean('plain', 'seconds'):.1f}",
    ]


def private_row(name: str, results: list[dict[str, Any]]) -> list[object]:
    cells, errors = [], []
    for epsilon in map(str, EPSILONS):
        done = [each[epsilon] for each in results if "exact" in each[epsilon]]
        scores = [100 * each["exact"] for each in done]
        errors += [100 * abs(e["reported"] - e["exact"]) for e in done if epsilon == "3"]
        failed = f", {len(results) - len(done)} stopped" if len(done) < len(results) else ""
        spread = f"{fmean(scores):.1f} ({min(scores):.1f} to {max(scores):.1f})" if done else "-"
        cells.append(spread + failed)
    plain = 100 * fmean(each["plain"] for each in results)
    return [name, f"{plain:.1f}", *cells, f"{fmean(errors):.1f}" if errors else "-"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["secure", "private"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--record", type=Path, default=Path("runs/privacy.jsonl"))
    options = parser.parse_args()
    names = TABLES if options.part == "secure" else [*TARGETS, BY_GROUP, "occupancy", *HEADLINES]
    cases = [
        (options.part, name, hospital, seed)
        for name in names
        for hospital in (HOSPITALS if name == "heart" else [""])
        for seed in range(options.seeds)
    ]
    options.record.parent.mkdir(exist_ok=True)
    results = recorded(measure, cases, options.record, lambda each: tuple(each["case"]))
    tables = {name: [results[each] for each in cases if each[1] == name] for name in names}
    if options.part == "secure":
        heads = ["Cohorts", "Plain AUC, %", "Secure", "Largest gap", "Within 0.2", "Exchanges"]
        print_table(["", *heads, "Time over plain"], map(secure_row, tables, tables.values()))
    else:
        heads = ["No noise", *(f"ε = {each}" for each in EPSILONS), "Reported, off by"]
        print_table(["", *heads], map(private_row, tables, tables.values()))
        for epsilon in map(str, EPSILONS):
            runs = [e for name in TARGETS for e in tables[name] if "exact" in e[epsilon]]
            losses = [each["plain"] - each[epsilon]["exact"] for each in runs]
            print(f"Mean loss of AUC at epsilon {epsilon}: {100 * fmean(losses):.2f} points")
