"""Measure the audit on clean real data: whether it does harm, and which natural leaks it finds.

FEDGEN_DATA=... python benchmarks/audit_natural.py harm|leaks [--draws 6] [--record FILE] [NAME...]

A run that masks nothing is FedAvg's, as a test asserts, so only the other runs are trained.
"""

import argparse
import contextlib
import io
import os
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from audit_data import SETTINGS, SOURCES, table_of
from runs import FEDAVG, Overrides, print_table, recorded

import fedgen_app
from fedgen_app.config.sources import load_settings
from fedgen_app.engines.audit import audit_locally

DATA = Path(os.environ["FEDGEN_DATA"])
TASKS = {file.parent.name: yaml.safe_load(file.read_text()) for file in DATA.glob("*/task.yaml")}
HEADLINES = {"classification": "test_auc", "regression": "test_r2", "survival": "test_c_index"}
SITES, CHANGES_THE_SCORE = 5, 0.01
Case = tuple[str, str, int]  # a data set, how its sites are formed, and a seed


def table_and_keys(name: str) -> tuple[pd.DataFrame, Overrides]:
    """Return the rows with a column `site`, and the settings that read them."""
    if name in SOURCES:
        frame = table_of(name).drop(columns="unseen")
        features = [each for each in frame if each not in ("site", "label", "moment")]
        keys = {"data.label": "label", "data.time": "moment", "data.features": features}
        return frame, keys | SETTINGS.get(name, {})
    task = TASKS[name]
    frame = pd.read_parquet(DATA / name / task["file"]).rename(columns={task["site"]: "site"})
    named = ("label", "duration", "features", "group", "time")
    return frame, {f"data.{key}": task[key] for key in named if key in task}


def with_sites(frame: pd.DataFrame, keys: Overrides, kind: str, seed: int) -> pd.DataFrame:
    """Keep the natural sites, or form ones that differ in whom they see, by a predictive column."""
    generator = np.random.default_rng(seed)
    if kind == "natural" and "site" in frame:
        return frame
    if kind == "natural":
        return frame.assign(site=generator.integers(SITES, size=len(frame)))
    numbers = frame[keys["data.features"]].select_dtypes("number").rank(pct=True)
    label = pd.Series(pd.factorize(frame[keys["data.label"]], sort=True)[0], frame.index)
    best = numbers.corrwith(label).abs().nlargest(3).index
    blur = generator.normal(0, 0.2 if seed % 2 else 0.05, len(frame))
    order = numbers[best[seed // 2 % len(best)]].fillna(0.5) + blur
    return frame.assign(site=pd.qcut(order, SITES, labels=False))


def config_in(folder: str, case: Case, added: list[str] | None = None) -> Overrides:
    """The first seed holds out a task's own test sites, and the others a random quarter."""
    name, kind, seed = case
    frame, keys = table_and_keys(name)
    frame = with_sites(frame, keys, kind, seed)
    sites = sorted(frame["site"].unique().tolist())
    held_out = np.random.default_rng(seed).choice(sites, max(len(sites) // 4, 1), False).tolist()
    if name in TASKS and kind == "natural" and not seed:
        held_out = TASKS[name]["heldout_sites"]
    frame.to_parquet(file := Path(folder, "rows.parquet"), index=False)
    features = [*keys["data.features"], *(added or [])]
    keys |= {"data.train": str(file), "data.client": "site", "data.test-clients": held_out}
    keys |= {"data.features": features, "data.allow-shift": [*features, keys["data.label"]]}
    # A remark that hardly repeats would be taken for an identifier.
    remarks = [e for e in added or [] if frame[e].dtype.kind == "O" and frame[e].nunique() > 100]
    keys |= {"data.types": dict.fromkeys(remarks, "category")} if remarks else {}
    return keys | {"seed": seed, "evaluation.local-models": False}


def score_of(config: Overrides) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        summary = fedgen_app.run(config, out=out).summary
    return summary | {"score": summary[HEADLINES[summary["task"]]]}


def harm_in(case: Case) -> dict[str, Any]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        config = config_in(folder, case)
        features = audit_locally(load_settings(config))["features"]
        masked = {name: each["reason"] for name, each in features.items() if each["masked"]}
        masked |= {
            f"{name}: {token['name']}": "token"
            for name, each in features.items()
            for token in each["tokens"]
        }
        lead = score_of(config)["score"] - score_of(config | FEDAVG)["score"] if masked else 0
    leaks = [name for name, each in features.items() if each["verdict"] == "leak"]
    return {"case": case, "masked": masked, "lead": 100 * lead, "leaks": leaks, "of": len(features)}


def leaks_in(case: Case) -> dict[str, Any]:
    """Audit with all the listed leaks. One changes the score if an additive model gains by it."""
    torch.set_num_threads(1)
    listed = TASKS[case[0]]["leak_columns"]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        features = audit_locally(load_settings(config_in(folder, case, listed)))["features"]
        found = [name for name, each in features.items() if each["verdict"] == "leak"]
        outcome = {"case": case, "found": found, "of": len(features.keys() - {*listed})}
        if case[2]:
            return outcome
        quick = FEDAVG | {"rounds": 1, "evaluation.folds": 0}
        base = score_of(config_in(folder, case) | quick)["score"]
        gains = {e: score_of(config_in(folder, case, [e]) | quick)["score"] - base for e in listed}
        summary = score_of(config_in(folder, case, listed))
    without = summary["without_leaks"][HEADLINES[summary["task"]]]
    return outcome | {"gains": gains, "with": summary["score"], "without": without}


def harm_row(results: list[dict[str, Any]]) -> list[object]:
    leads = [each["lead"] for each in results]
    masked = sorted({name for each in results for name in each["masked"]})
    leaks = sorted({name for each in results for name in each["leaks"]})
    return [
        *results[0]["case"][:2],
        f"{sum(bool(each['masked']) for each in results)} of {len(results)}",
        f"{min(leads):.2f}",
        f"{fmean(leads):.2f}",
        ", ".join(masked) or "-",
        f"{sum(len(e['leaks']) for e in results)} of {sum(e['of'] for e in results)}",
        ", ".join(leaks) or "-",
    ]


def leak_row(results: list[dict[str, Any]]) -> list[object]:
    first, name = results[0], results[0]["case"][0]
    matter = {each for each, gain in first["gains"].items() if gain >= CHANGES_THE_SCORE}
    alarms = sum(len({*each["found"]} - first["gains"].keys()) for each in results)
    missed = sorted(matter - {*first["found"]}, key=lambda each: -first["gains"][each])
    return [
        name,
        len(first["gains"]),
        f"{len(matter & {*first['found']})} of {len(matter)}",
        f"{sum(len(matter & {*e['found']}) for e in results)} of {len(matter) * len(results)}",
        f"{alarms} of {sum(each['of'] for each in results)}",
        f"{first['with']:.3f}",
        f"{first['without']:.3f}",
        ", ".join(f"{each} {100 * first['gains'][each]:.1f}" for each in missed) or "-",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["harm", "leaks"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--draws", type=int, default=6)
    parser.add_argument("--record", type=Path)
    options = parser.parse_intermixed_args()
    groups = [(name, "natural") for name in sorted(TASKS) if TASKS[name]["leak_columns"]]
    heads = ["Listed", "Found, of those that change the score", "Over all draws", "False alarms"]
    heads, measure, row = ["", *heads, "With", "Without", "Missed, points"], leaks_in, leak_row
    if options.part == "harm":
        tables = [*(name for name in sorted(TASKS) if len(TASKS[name]["features"]) > 1), "heart"]
        groups = [(name, "natural") for name in [*sorted(TASKS), *SOURCES]]
        groups += [(name, "by a column") for name in [*tables, "water"]]
        heads = ["", "Sites", "Runs with a mask", "Worst", "Mean", "Masked", "Called leaks", ""]
        measure, row = harm_in, harm_row
    groups = [each for each in groups if each[0] in (options.names or [each[0]])]
    cases = [[(*each, seed) for seed in range(options.draws)] for each in groups]
    record = options.record or Path(f"runs/{options.part}.jsonl")
    flat = [case for own in cases for case in own]
    results = recorded(measure, flat, record, lambda each: tuple(each["case"]))
    print_table(heads, (row([results[case] for case in own]) for own in cases))
