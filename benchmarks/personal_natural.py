"""LGFL on tables with natural sites, against the global model, fine-tuning and training alone.

    FEDGEN_DATA=... python benchmarks/personal_natural.py WORK [--tuning]

A point is 0.01 of AUC or C-index, or 1% of the global model's MAE. The baselines get the benefit of
the doubt: each is the better of two variants on the very rows that it is judged on.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
from personal_data import TABLES, Config
from personal_runs import Outcome, Run, outcomes_of
from runs import print_table

from fedgen_app.common.metrics import metric_of
from fedgen_app.tasks.registry import TASKS

SEEDS, TUNING_SEEDS = range(3), (10, 11)
QUICK: Config = {"evaluation.local-models": False}
METHODS: dict[str, Config] = {
    "lgfl": {"strategy": "lgfl"},
    "finetune": QUICK | {"strategy": "finetune"},
    "faster": QUICK | {"strategy": "finetune", "personal.learning-rate": 0.003},
    "local": {"strategy": "local"},
}


def own_and_others(scores: list[dict[str, float | None]]) -> np.ndarray:
    """Average over the seeds in which any site had enough events to be scored."""
    pairs = np.array([[each["own"], each["others"]] for each in scores], dtype=float)
    return np.nanmean(pairs, axis=0)


def tuned_alone(outcomes: list[Outcome]) -> float:
    """Return the own score of the site-alone models in `gain_by_site`, at the same sites."""
    by_seed = [
        [
            each["gain_by_site"][name]["local"]
            for name, client in each["personal"]["clients"].items()
            if client["site_metric"]["own"] is not None
        ]
        for each in outcomes
    ]
    return fmean(map(fmean, filter(None, by_seed)))


def row(name: str, found: dict[str, list[Outcome]]) -> list[str]:
    ours = found["lgfl"]
    metric = metric_of(TASKS[ours[0]["task"]].site_metric_name)
    by_method = {key: [e["personal"]["site_metric"] for e in each] for key, each in found.items()}
    scores = {key: own_and_others(each) for key, each in by_method.items()}
    shared = own_and_others([each["global"] for each in by_method["lgfl"]])
    tuned = max(scores["finetune"], scores["faster"], key=lambda pair: metric.merit(pair.mean()))
    alone = [max(scores["local"][0], tuned_alone(ours), key=metric.merit), scores["local"][1]]

    def lead(score: float, *rivals: float) -> str:
        point = shared[0] / 100 if metric.lower_is_better else 0.01
        return f"{(metric.merit(score) - max(map(metric.merit, rivals))) / point:+.1f}"

    clients = [client for each in ours for client in each["personal"]["clients"].values()]
    pairs = shared, tuned, alone, scores["lgfl"]
    return [
        f"`{name}`, {metric.name}",
        *(" / ".join(map(metric.format, each)) for each in pairs),
        lead(scores["lgfl"].mean(), shared.mean(), tuned.mean()),
        lead(scores["lgfl"][0], shared[0], alone[0]),
        f"{fmean(each['round'] > 0 for each in clients):.0%}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tuning", action="store_true", help="use the sites to tune on")
    options = parser.parse_args()
    names, seeds = list(TABLES), TUNING_SEEDS if options.tuning else SEEDS
    if options.tuning:  # of the intensive care units, only one is held out
        names = [f"{each}-tuning" for each in TABLES if each != "icu2012_table"]
    wanted = {
        name: {key: [Run.of(name, seed, each) for seed in seeds] for key, each in METHODS.items()}
        for name in names
    }
    runs = [run for by_method in wanted.values() for each in by_method.values() for run in each]
    outcomes = outcomes_of(runs, options.work.absolute())
    heads = ["Global", "Fine-tuning", "Alone", "LGFL", "Lead, mean", "Lead, own", "Personal"]
    print_table(
        ["Data", *heads],
        (
            row(name, {key: [outcomes[run] for run in each] for key, each in by_method.items()})
            for name, by_method in wanted.items()
        ),
    )
