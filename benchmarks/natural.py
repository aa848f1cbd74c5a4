"""The default model beside pooled peers, on real tables with natural sites.

pip install lightgbm
FEDGEN_DATA=... python benchmarks/natural.py [--seeds 5] [--record FILE] [NAME...]

Each folder under FEDGEN_DATA has a task.yaml that names its label, sites and features.

Its keys are `file`, `label`, `site`, `heldout_sites` and `features`, and any `group`, `time` or
`duration`. The features leave out all that is known only after the outcome.
"""

import argparse
import contextlib
import io
import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest import mock

import torch
import yaml
from pooled_peers import pooled_scores
from runs import NO_EXTRAS, PLAIN, Overrides, Summary, print_table, recorded
from threadpoolctl import threadpool_limits

import fedgen_app
from fedgen_app.config.sources import load_settings
from fedgen_app.server.site_folds import MIN_ROWS
from fedgen_app.transport.local_grid import LocalGrid

TABLES = ["gusto", "stroke_ist", "icu2012_table", "occupancy", "heart"]
HOSPITALS = ["cleveland", "hungarian", "switzerland", "va"]
VARIANTS = {
    "default": {},
    "no folds": {"evaluation.folds": 0},
    "linear": NO_EXTRAS | {"model": "linear"},
    "mlp": PLAIN,
}
Case = tuple[str, str, int]  # a table, the hospital that is held out if any, and a seed


def config_of(name: str, hospital: str) -> tuple[Any, Overrides]:
    """Heart disease has no fixed test site, so each hospital is held out in turn."""
    if name == "heart":  # whose hospitals really differ in what they find and measure
        shifts = load_settings(name).data.columns
        return name, {"data.test-clients": f"processed.{hospital}", "data.allow-shift": shifts}
    folder = Path(os.environ["FEDGEN_DATA"], name)
    task = yaml.safe_load((folder / "task.yaml").read_text())
    data = {"train": str(folder / task["file"]), "client": task["site"]}
    data |= {"test-clients": task["heldout_sites"]}
    data |= {
        key: task[key] for key in ("label", "duration", "features", "group", "time") if key in task
    }
    return {"data": data}, {}


def timed_run(config: Any, overrides: Overrides) -> Summary:
    push = LocalGrid.push_messages
    with (
        tempfile.TemporaryDirectory() as out,
        contextlib.redirect_stdout(io.StringIO()),
        mock.patch.object(LocalGrid, "push_messages", autospec=True, side_effect=push) as pushes,
    ):
        started = time.perf_counter()
        summary = fedgen_app.run(config, overrides, out=out).summary
        return summary | {"seconds": time.perf_counter() - started, "exchanges": pushes.call_count}


def measure(case: Case) -> dict[str, Any]:
    name, hospital, seed = case
    config, overrides = config_of(name, hospital)
    overrides |= {"seed": seed}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        peers = pooled_scores(load_settings(config, overrides | {"model": "mlp"}))
        runs = {key: timed_run(config, overrides | each) for key, each in VARIANTS.items()}
    return {"case": case, "seed": seed, **peers, **runs}


def by_seed(results: list[dict[str, Any]], key: str) -> list[float]:
    scores = defaultdict(list)
    for each in results:
        scores[each["seed"]].append(100 * each[key]["test_auc"])
    return [fmean(each) for each in scores.values()]


def score_table(tables: dict[str, list[dict[str, Any]]]) -> None:
    keys, rows = ["lightgbm", "logistic", "default", "linear", "mlp", "all rows"], []
    for name, results in tables.items():
        means = {key: fmean(by_seed(results, key)) for key in keys}
        seeds = by_seed(results, "default")
        lead = means["default"] - max(means["lightgbm"], means["logistic"])
        rows.append([name, *means.values(), lead, stdev(seeds) if seeds[1:] else 0])
    rows.append(["Mean", *map(fmean, list(zip(*rows, strict=True))[1:])])
    heads = ["AUC, %", *keys, "default less the better peer", "its deviation over seeds"]
    print_table(heads, ([name, *(f"{each:.2f}" for each in row)] for name, *row in rows))


def evidence_row(name: str, results: list[dict[str, Any]]) -> list[object]:
    runs, inside, gains = [each["default"] for each in results], [], []
    for run in runs:
        expected = run["expected_at_new_site"]
        for site in run["clients"].values():
            share = site["test_mean_observed"]
            if site["unseen"] and round(site["test_rows"] * min(share, 1 - share)) >= MIN_ROWS:
                inside.append(expected["low"] <= site["test_auc"] <= expected["high"])
        gains += [each["gain"] for each in run["gain_by_site"].values() if each["metric"] == "auc"]
    score, low, high = (
        100 * fmean(run["expected_at_new_site"][key] for run in runs)
        for key in ("score", "low", "high")
    )
    calibration = (
        "test_calibration_slope",
        "test_brier",
        "test_mean_predicted",
        "test_mean_observed",
    )
    return [
        name,
        *(f"{fmean(run[key] for run in runs):.3f}" for key in calibration),
        f"{score:.1f} ({low:.1f} to {high:.1f})",
        f"{sum(inside)} of {len(inside)}",
        f"{sum(each > 0 for each in gains)} of {len(gains)}, by {100 * fmean(gains):.1f}",
        ", ".join(sorted({name for run in runs for name in run["suppressed"]})) or "-",
    ]


def cost_row(name: str, results: list[dict[str, Any]]) -> list[object]:
    def mean(variant: str, key: str) -> float:
        return fmean(each[variant][key] for each in results)

    seconds = mean("default", "seconds")
    ratios = (f"{seconds / mean(each, 'seconds'):.1f}" for each in ("no folds", "lightgbm"))
    counts = [mean(each, "exchanges") for each in ("default", "no folds", "linear")]
    rounds = [mean("default", key) for key in ("delivered_round", "rounds_completed")]
    return [name, f"{seconds:.1f}", *ratios, *map(round, [*counts, *rounds])]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=TABLES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--record", type=Path, default=Path("runs/natural.jsonl"))
    options = parser.parse_args()
    cases = [
        (name, hospital, seed)
        for name in options.names
        for hospital in (HOSPITALS if name == "heart" else [""])
        for seed in range(options.seeds)
    ]
    results = recorded(measure, cases, options.record, lambda each: tuple(each["case"]))
    tables = {name: [results[each] for each in cases if each[0] == name] for name in options.names}
    score_table(tables)
    heads = ["Slope", "Brier", "Predicted", "Observed", "Expected AUC", "Unseen sites in range"]
    rows = map(evidence_row, tables, tables.values())
    print_table(["", *heads, "Sites that gained, points", "Masked"], rows)
    heads = ["Seconds", "Over no folds", "Over LightGBM", "Exchanges", "Without folds", "Linear"]
    print_table(["", *heads, "Delivered round", "Rounds"], map(cost_row, tables, tables.values()))
