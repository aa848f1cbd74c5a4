"""The default beside a plain MLP on text, event logs and series, at natural unseen sites.

FEDGEN_DATA=... python benchmarks/natural_sequences.py

The encodings of signals and events, and the `mlp` for logs, were chosen on this data.
The sentences are by Kotzias, Denil, de Freitas and Smyth 2015 (CC BY 4.0).
"""

from statistics import fmean

from runs import PLAIN, Overrides, print_table, run_cases

from fedgen_app.config.settings import Settings

DEFAULTS = {
    key: Settings.model_fields[key].default
    for key in ("rounds", "patience", "deliver", "calibrate")
}
DEFAULTS |= {"model.name": "auto", "training.learning-rate": 0.003, "training.steps": None}
SEEDS = [{"seed": seed} for seed in range(3)]


def held_out(names: list[str]) -> list[Overrides]:
    return [{"data.test-clients": [name], "seed": seed} for seed, name in enumerate(names)]


DATA = {
    "sentiment": held_out(["amazon", "imdb", "yelp"]),
    "bpic": held_out([f"BPIC15_{number}" for number in range(1, 6)]),
    "watch": [each | {"data.inject": []} for each in SEEDS],
    "har": SEEDS,
    "air": SEEDS,
}


def later_auc(summary: dict) -> float:
    """Return the training sites' mean AUC on their test rows, which in a series come last."""
    scores = (each["test_auc"] for each in summary["clients"].values() if not each["unseen"])
    return fmean(filter(None, scores))


if __name__ == "__main__":
    rows = []
    for config, repeats in DATA.items():
        base = DEFAULTS | {"config": config, "strategy": "fedgen"}
        results = list(run_cases([base | PLAIN, base], repeats))
        metrics = [lambda s: s["test_auc"], lambda s: s["test_accuracy"], later_auc]
        means = (fmean(map(metric, runs)) for metric in metrics for runs in results)
        rows.append([config, *(f"{100 * each:.1f}" for each in means)])
    scores = ["AUC", "Accuracy", "AUC at the training sites"]
    print_table(["", *(f"{s}, {model}" for s in scores for model in ("MLP", "default"))], rows)
