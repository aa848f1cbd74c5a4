"""Measure what follows training on real tables: fitting to a site, updating and explaining.

FEDGEN_DATA=... python benchmarks/after_training.py fit|update|explain [--seeds 3] [NAME...]
"""

import argparse
import contextlib
import io
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from audit_natural import HEADLINES, config_in
from captum.attr import LayerIntegratedGradients
from runs import NO_EXTRAS, Overrides, print_table
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import fedgen_app
from fedgen_app.results.saved_model import SavedModel

TABLES = ["gusto", "stroke_ist", "icu2012_table", "bike_sharing", "tcga_brca"]
LABELLED, LEFT_TO_SCORE, DRAWS, EXPLAINED = 200, 100, 10, 10_000
Row = list[Any]


def trained(folder: str, keys: Overrides, name: str, **others: Any) -> fedgen_app.Model:
    with contextlib.redirect_stdout(io.StringIO()):
        settings = keys | {"evaluation.importance": False}
        return fedgen_app.run({}, settings, out=Path(folder, name), **others)


def probability_scores(model: fedgen_app.Model, rows: pd.DataFrame, label: str) -> list[float]:
    positive = model.summary["positive_class"]
    risks = model.predict(rows)[f"probability_{positive}"]
    outcomes = rows[label].astype(float) == float(positive)
    by_risk = pd.qcut(risks.rank(method="first"), 5)
    error = (outcomes - risks).groupby(by_risk, observed=True).mean().abs().mean()
    scores = (each(outcomes, risks) for each in (brier_score_loss, log_loss, roc_auc_score))
    return [abs(outcomes.mean() - risks.mean()), error, *scores]


def fit(name: str, seeds: int) -> Iterator[Row]:
    """Adapt to random labelled rows of each unseen site, and score on that site's other rows."""
    with tempfile.TemporaryDirectory() as folder:
        keys = config_in(folder, (name, "natural", 0))
        model, label = trained(folder, keys, "run"), keys["data.label"]
        frame = pd.read_parquet(keys["data.train"]).dropna(subset=label)
        sites = [frame[frame["site"] == each] for each in keys["data.test-clients"]]
        sites = [each for each in sites if len(each) >= LABELLED + LEFT_TO_SCORE]
        scores, fine_tuned = [], 0
        for index, rows in enumerate(sites):
            for draw in range(DRAWS * seeds):
                given = rows.sample(LABELLED, random_state=draw)
                adapted = model.adapt(given, Path(folder, f"{index}-{draw}"))
                fine_tuned += adapted.summary["adaptation"]["labels"]["fine_tuned"]
                others = rows.drop(given.index)
                scores.append([probability_scores(e, others, label) for e in (model, adapted)])
    for title, means in zip(["as shipped", "adapted"], np.mean(scores, axis=0), strict=True):
        counts = [len(sites), f"{fine_tuned} of {len(scores)}" if title == "adapted" else "-"]
        yield [f"{name}, {title}", *(f"{each:.5f}" for each in means), *counts]


def update(name: str, seeds: int) -> Iterator[Row]:
    """Train on half of each training site's rows, and go on in four ways."""
    scores = []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            keys = config_in(folder, (name, "natural", 0)) | {"seed": seed}
            frame = pd.read_parquet(file := keys["data.train"])
            is_unseen = frame["site"].isin(keys["data.test-clients"])
            is_early = np.random.default_rng(seed).random(len(frame)) < 0.5
            frame[is_unseen | is_early].to_parquet(file, index=False)
            models = [first := trained(folder, keys, "first")]
            models.append(trained(folder, keys | {"rounds": 1}, "round", start_from=first))
            frame[is_unseen | ~is_early].to_parquet(file, index=False)
            models.append(trained(folder, keys, "new rows", start_from=first))
            frame.to_parquet(file, index=False)
            models += [
                trained(folder, keys, "all", start_from=first),
                trained(folder, keys, "anew"),
            ]
            scores.append([each.summary[HEADLINES[each.summary["task"]]] for each in models])
    yield [name, *(f"{100 * each:.1f}" for each in np.mean(scores, axis=0))]


def explain(name: str, seeds: int) -> Iterator[Row]:
    """Time explaining rows, against predicting them and against Captum on the encoded inputs."""
    with tempfile.TemporaryDirectory() as folder:
        keys = config_in(folder, (name, "natural", 0)) | NO_EXTRAS
        model = trained(folder, keys, "run")
        rows = pd.read_parquet(keys["data.train"]).sample(EXPLAINED, replace=True, random_state=0)
        saved = SavedModel.read(model.folder / "model.safetensors")
        network, inputs = saved.scorer.network, torch.from_numpy(model.encode(rows))
        captum = LayerIntegratedGradients(network, network.basis).attribute
        jobs = [
            lambda: model.predict(rows),
            lambda: model.predict(rows, explain=True),
            lambda: [captum(each, target=0, n_steps=64) for each in inputs.split(128)],
        ]
        seconds = [fmean(timed(job) for _ in range(seeds)) for job in jobs]
    yield [name, *(f"{each:.2f}" for each in seconds), f"{seconds[1] / seconds[2]:.2f}"]


def timed(job: Any) -> float:
    started = time.process_time()
    job()
    return time.process_time() - started


STUDIES = {
    "fit": (fit, ["Mean error", "By fifths", "Brier", "Log loss", "AUC", "Sites", "Fine-tuned"]),
    "update": (update, ["Half", "One more round", "Other half", "All rows", "All rows, anew"]),
    "explain": (explain, ["Predict, s", "Explain, s", "Captum, s", "Ratio"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    study, heads = STUDIES[options.study]
    names = options.names or (TABLES[:2] if study is fit else TABLES)
    print_table(["Table", *heads], (row for name in names for row in study(name, options.seeds)))


if __name__ == "__main__":
    main()
