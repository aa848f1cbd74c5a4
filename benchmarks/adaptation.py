"""Measure `fedgen adapt` on real data with a synthetic cue, beside keeping and dropping the cue.

FEDGEN_DATA=... python benchmarks/adaptation.py [--draws 5] [--record FILE] [NAME...]

The cue is equally strong at every training site. The unseen sites' rows, without their labels, are
what the model is adapted to. Each draw makes their cue anew.
"""

import argparse
import contextlib
import io
import tempfile
import warnings
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from audit_data import SETTINGS, table_of
from audit_natural import TASKS, table_and_keys
from runs import NO_EXTRAS, print_table, recorded

import fedgen_app
from fedgen_app.results.folder import WITHOUT_UNVERIFIED

DATA = ["stroke_ist", "air", "sst2", "ag-news", "watch", "heart"]
AGREEMENT, NOISE, THINNED_TO = 0.85, 0.5, 0.3
STATES = ["holds", "noise", "reversed"]
SITES = ["all rows", "label shift", "300 rows", "100 rows"]
Case = tuple[str, str, int]  # a data set, the kind of cue, and the number of draws


def rows_of(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    if name not in TASKS:
        frame = table_of(name).drop(columns="moment")
        return frame.assign(site=frame.get("site", frame.index % 5)), SETTINGS.get(name, {})
    frame, keys = table_and_keys(name)
    frame = frame.dropna(subset=keys["data.label"])
    unseen, label = frame["site"].isin(TASKS[name]["heldout_sites"]), frame[keys["data.label"]]
    kept = frame[[*keys["data.features"], "site"]]
    return kept.assign(label=label.astype(int), unseen=unseen), {}


def cue(labels: np.ndarray, classes: int, kind: str, state: str, generator: Any) -> Any:
    """A reversed cue points to the mirror image of the class, as often as it did to the class."""
    pointed = {"holds": labels, "reversed": classes - 1 - labels}
    codes = pointed.get(state, generator.integers(classes, size=len(labels)))
    if kind == "number":
        return codes + generator.normal(0, NOISE, len(codes))
    others = (codes + generator.integers(1, classes, len(codes))) % classes
    return [f"kind-{e}" for e in np.where(generator.random(len(codes)) < AGREEMENT, codes, others)]


def site_rows(frame: pd.DataFrame, site: str, generator: Any) -> pd.DataFrame:
    if site == "label shift":
        return frame[(frame["label"] % 2 == 0) | (generator.random(len(frame)) < THINNED_TO)]
    count = len(frame) if site == "all rows" else min(int(site.split()[0]), len(frame))
    return frame.sample(count, random_state=generator)


def measure(case: Case) -> dict[str, Any]:
    name, kind, draws = case
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    (frame, keys), generator, results = rows_of(name), np.random.default_rng(0), []
    classes, unseen = frame["label"].nunique(), frame.pop("unseen")
    train, test = frame[~unseen], frame[unseen].drop(columns="site")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        train = train.assign(cue=cue(train["label"].to_numpy(), classes, kind, "holds", generator))
        train.to_parquet(file := Path(folder, "train.parquet"), index=False)
        keys = {key: each for key, each in keys.items() if key.startswith("data.")}
        keys |= {"data.train": str(file), "data.client": "site", "data.label": "label"}
        keys |= NO_EXTRAS | {"evaluation.reduced-models": True}
        keys |= {"data.allow-shift": list(train.columns.drop("site"))}
        kept = fedgen_app.run(keys, out=Path(folder, "run"))
        if kept.summary["verdicts"]["cue"] != "unverified":
            return {"case": case, "verdict": kept.summary["verdicts"]["cue"], "results": []}
        dropped = fedgen_app.load(kept.folder / WITHOUT_UNVERIFIED)
        for number, (site, state, _) in enumerate(product(SITES, STATES, range(draws))):
            rows = site_rows(test, site, generator)
            rows = rows.assign(cue=cue(rows["label"].to_numpy(), classes, kind, state, generator))
            adapted = kept.adapt(rows.drop(columns="label"), Path(folder, str(number)))
            scores = [100 * each.evaluate(rows)["accuracy"] for each in (kept, dropped, adapted)]
            found = adapted.summary["adaptation"]["features"]["cue"]["relation"]
            results.append([site, state, len(rows), found, *scores])
    return {"case": case, "results": results}


def row_of(outcome: dict[str, Any], site: str) -> list[object]:
    own = [each for each in outcome["results"] if each[0] == site]
    cells, said = [], Counter(found == state for _, state, _, found, *_ in own)
    for state in STATES:
        scores = zip(*(each[4:] for each in own if each[1] == state), strict=True)
        cells.append(" / ".join(f"{fmean(each):.1f}" for each in scores))
    rows = f"{fmean(each[2] for each in own):,.0f}"
    return [*outcome["case"][:2], rows, *cells, f"{said[True]} of {len(own)}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=DATA)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--record", type=Path, default=Path("runs/adaptation.jsonl"))
    options = parser.parse_args()
    cases = list(product(options.names, ["category", "number"], [options.draws]))
    outcomes = recorded(measure, cases, options.record, lambda each: tuple(each["case"]))
    for each in cases:
        if not outcomes[each]["results"]:
            print(f"{each[0]}, {each[1]}: the audit called the cue {outcomes[each]['verdict']}.\n")
    for site in SITES:
        rows = [row_of(outcomes[each], site) for each in cases if outcomes[each]["results"]]
        print_table([site, "Cue", "Rows", *STATES, "Named rightly"], rows)
