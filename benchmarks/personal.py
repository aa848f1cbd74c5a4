"""The personal strategies side by side, on test rows.

    python benchmarks/personal.py WORK

Learning rates other than the default are each method's best in `personal_tuning.py`.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from personal_data import RACES, Config
from personal_runs import Outcome, Run, outcomes_of
from runs import print_table

SEEDS = range(3)
IMAGES = ("cifar10", "cifar100", "fairface")
OURS: Config = {"strategy": "lgfl"}
RATE = "personal.learning-rate"
BY_ACCURACY: Config = {"personal.metric": "accuracy"}
FINE_TUNING = BY_ACCURACY | {"strategy": "finetune"}
PLAIN_ROUNDS: Config = {"lgfl.refits": [], "lgfl.distillation": 0, "lgfl.standard-errors": 0}
PAPER = OURS | BY_ACCURACY | PLAIN_ROUNDS | {"lgfl.blends": [], RATE: 0.0001}
ELECTED: Config = {"lgfl.election": "least-similar"}
METHODS: dict[str, Config] = {
    "Local only": BY_ACCURACY | {"strategy": "local"},
    "Fine-tuning": FINE_TUNING,
    "Fine-tuning, tuned for the mean": FINE_TUNING | {RATE: 0.0001},
    "Ditto": BY_ACCURACY | {"strategy": "ditto", RATE: 0.001},
    "LGFL": PAPER,
    "LGFL with election": PAPER | ELECTED | {"lgfl.max-load": 1000},
    "Ours": OURS,
}
ONLY_ON_CIFAR10: dict[str, Config] = {
    "Ours, 5 elected reviewers": OURS | ELECTED,
    "Fine-tuning, by the Brier score": {"strategy": "finetune"},
    "Fine-tuning the head": FINE_TUNING | {"finetune.layers": "head", RATE: 0.001},
}
BY_GROUP = ("Local only", "Fine-tuning", "LGFL", "LGFL with election", "Ours")
ON_HAR = {
    "FedGen, then LGFL": ("har", OURS),
    "FedGen, then fine-tuning": ("har", FINE_TUNING),
    "FedAvg, then LGFL": ("har", OURS | {"lgfl.base": "fedavg"}),
    "FedAvg without the shortcuts, then LGFL": ("har-clean", OURS | {"lgfl.base": "fedavg"}),
}

Lookup = Callable[[str, Config], list[Outcome]]


def methods_on(data: str) -> dict[str, Config]:
    return METHODS | (ONLY_ON_CIFAR10 if data == "cifar10" else {})


def percent(figures: Sequence[dict[str, float]], key: str) -> np.ndarray:
    return 100 * np.array([each[key] for each in figures])


def comparison(data: str, lookup: Lookup) -> None:
    reference = lookup(data, OURS)
    shared = [each["personal"]["global"] for each in reference]

    def row(name: str, figures: list[dict[str, float]], sent: list[dict[str, int]]) -> list[str]:
        own, others = percent(figures, "own"), percent(figures, "others")
        mean, relative = (own + others) / 2, others / percent(shared, "others")
        return [
            name,
            *(f"{each.mean():.1f} ± {each.std(ddof=1):.1f}" for each in (own, others)),
            f"{relative.mean():.0%}",
            f"{mean.mean():.1f} ± {mean.std(ddof=1):.1f}",
            f"{np.mean([sum(each.values()) for each in sent]) / 1e6:.0f}",
        ]

    rows = [row("Global", shared, [{"": each["bytes"]["global"]} for each in reference])]
    for name, overrides in methods_on(data).items():
        found = lookup(data, overrides)
        rows.append(
            row(name, [each["personal"] for each in found], [each["bytes"] for each in found])
        )
    print_table([data, "Own", "Others", "Of global", "Mean", "MB"], rows)


def groups(lookup: Lookup) -> None:
    def row(name: str, models: list[list[float]]) -> list[str]:
        found = 100 * np.array(models)
        figures = [*found.mean(axis=0), found.min(axis=1).mean(), found.min()]
        return [name, *(f"{each:.1f}" for each in figures)]

    rows = [row("Global", [each["groups"]["global"] for each in lookup("fairface", OURS)])]
    for name in BY_GROUP:
        found = lookup("fairface", METHODS[name])
        rows.append(
            row(name, [each["groups"][c] for each in found for c in each["personal"]["clients"]])
        )
    print_table(["fairface", *RACES, "Worst group", "Worst of all"], rows)


def shortcuts(lookup: Lookup) -> None:
    rows = []
    for name, case in ON_HAR.items():
        found = lookup(*case)
        figures = [each["personal"] for each in found]
        accuracies = [percent(figures, key) for key in ("own", "others", "unseen")]
        accuracies.append(percent([each["global"] for each in figures], "unseen"))
        exact = sum(each["suppressed"] == each["injected"] != [] for each in found)
        rows.append(
            [name, *(f"{each.mean():.1f}" for each in accuracies), f"{exact} of {len(found)}"]
        )
    print_table(["har", "Own", "Others", "Unseen", "Global model, unseen", "Exact masks"], rows)


if __name__ == "__main__":
    cases = [(data, each) for data in IMAGES for each in methods_on(data).values()]
    # Seeds vary fastest, so that the workers do not wait for the same global model.
    wanted = [
        Run.of(data, seed, each) for data, each in [*ON_HAR.values(), *cases] for seed in SEEDS
    ]
    outcomes = outcomes_of(wanted, Path(sys.argv[1]).absolute())

    def lookup(data: str, overrides: Config) -> list[Outcome]:
        return [outcomes[Run.of(data, seed, overrides)] for seed in SEEDS]

    for data in IMAGES:
        comparison(data, lookup)
    groups(lookup)
    shortcuts(lookup)
