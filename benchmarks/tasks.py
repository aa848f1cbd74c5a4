"""Regression, forecasting and survival beside pooled peers, on real data with natural sites.

pip install lightgbm
FEDGEN_DATA=... python benchmarks/tasks.py [--record FILE] [NAME...]
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from natural import config_of, timed_run
from runs import NO_EXTRAS, ORACLE, Overrides, print_table, recorded
from task_peers import forecast_peers, regression_peers, survival_peers
from threadpoolctl import threadpool_limits

from fedgen_app.config.sources import PRESETS, load_settings
from fedgen_app.config.yaml_text import parse_yaml

BIKE, VOICE, CANCER = "bike_sharing", "parkinsons_telemonitoring", "tcga_brca"
HORIZONS = {"air-1": 1, "air-6": 6}
SEEDS = {BIKE: 5, VOICE: 5, CANCER: 10, **dict.fromkeys(HORIZONS, 1)}
SHORTCUT = NO_EXTRAS | {"data.inject": [{"name": "injected"}]}
VARIANTS = {"shortcut": SHORTCUT, "shortcut, fedavg": SHORTCUT | {"strategy": "fedavg"}}
VARIANTS |= {"oracle": NO_EXTRAS | ORACLE, "more rows": NO_EXTRAS | {"data.test-share": 0}}
SUBJECTS, TURNS = 42, 4
Results = list[dict[str, Any]]


def air(horizon: int) -> Overrides:
    """Take the preset's stations. A step of 7 hours reaches every hour of the day."""
    data = parse_yaml(PRESETS["air"].read_bytes(), "air")["data"]
    window = {"length": 24, "step": 7, "horizon": horizon}
    files = str(Path(os.environ["FEDGEN_DATA"], "beijing_air", "*.csv.gz"))
    return {"data": data | {"train": files, "label": "PM2.5", "window": window, "types": {}}}


def measure(case: tuple[str, int]) -> dict[str, Any]:
    name, seed = case
    config = air(HORIZONS[name]) if name in HORIZONS else config_of(name, "")[0]
    peers = (
        forecast_peers
        if name in HORIZONS
        else survival_peers
        if name == CANCER
        else regression_peers
    )
    base = {"seed": seed, "evaluation.local-models": False}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        variants = {"default": {}} | (VARIANTS if name == BIKE else {})
        runs = {key: timed_run(config, base | each) for key, each in variants.items()}
        return {"case": case, "peers": peers(load_settings(config, base)), **runs}


def coverage_in_turn() -> list[float]:
    """Hold out every subject once, since ten of them say little about an average."""
    config = config_of(VOICE, "")[0]
    base = {"evaluation.local-models": False, "data.allow-shift": config["data"]["features"]}
    turns = ([*range(1 + turn, SUBJECTS + 1, TURNS)] for turn in range(TURNS))
    runs = (timed_run(config, base | {"data.test-clients": each}) for each in turns)
    return [run["test_interval_coverage"] for run in runs]


def describe(values: list[float]) -> str:
    spread = f" ({min(values):.3f} to {max(values):.3f})" if values[1:] else ""
    return f"{fmean(values):.3f}{spread}"


def rows_of(results: Results) -> Iterator[list[str]]:
    """Yield each figure as its mean over the seeds, with its range."""
    runs = [each["default"] for each in results]
    for key in ("r2", "mae", "interval_coverage", "c_index", "integrated_brier", "baseline_brier"):
        if f"test_{key}" in runs[0]:
            yield [key, describe([run[f"test_{key}"] for run in runs])]
    for name in runs[0].get("test_baselines") or ():
        yield [f"mae, {name}", describe([run["test_baselines"][name]["mae"] for run in runs])]
    for name in results[0]["peers"]:
        yield [name, describe([each["peers"][name] for each in results])]
    for name in VARIANTS if "oracle" in results[0] else ():
        masked = sorted(feature for each in results for feature in each[name]["suppressed"])
        yield [f"r2, {name}", f"{describe([each[name]['test_r2'] for each in results])} {masked}"]
    yield ["masked", str([feature for run in runs for feature in run["suppressed"]])]
    yield ["expected", describe([run["expected_at_new_site"]["score"] for run in runs])]
    yield from ([key, describe([run[key] for run in runs])] for key in ("seconds", "exchanges"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(SEEDS)[::-1])
    parser.add_argument("--record", type=Path, default=Path("runs/tasks.jsonl"))
    options = parser.parse_args()
    cases = [(name, seed) for name in options.names for seed in range(SEEDS[name])]
    options.record.parent.mkdir(exist_ok=True)
    found = recorded(measure, cases, options.record, lambda each: tuple(each["case"]))
    for name in options.names:
        print_table(
            [name, "Mean (range)"], rows_of([found[each] for each in cases if each[0] == name])
        )
    if VOICE in options.names:
        print("Coverage with every subject held out in turn:", describe(coverage_in_turn()))
