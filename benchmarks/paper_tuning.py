"""How the presets' settings were chosen. Their test sites take no part.

Some of the training data stands in as an unseen site, at which the shortcuts fail. First FedAvg
without shortcuts picks the rounds and the learning rate, which every method then uses. Then each
method that has a strength gets three values of it.

python benchmarks/paper_tuning.py training | strengths [PRESET]...

The stand-ins are ten clients for the texts, five people for HAR, the third quarter of the time for
water, and the fourth municipality for BPIC. MiniLM was the only text encoder that was tried.
"""

import json
import sys
from itertools import product
from pathlib import Path

from paper_runs import NAMES, PRESETS, Overrides, Store, trials_of
from runs import print_table

LAST_CLIENTS = {"data.test": [], "data.test-clients": [f"client-{n:03}" for n in range(91, 101)]}
LOGS, AIR_TEST = "public://bpic2015/BPIC15_{}.xes.gz", ["Dingling", "Nongzhanguan", "Wanshouxigong"]
VALIDATION: dict[str, Overrides] = {
    "sst2": LAST_CLIENTS,
    "ag-news": LAST_CLIENTS,
    "har": {"data.test": [], "data.test-clients": ["1", "5", "14", "19", "27"]},
    "water": {"data.train": "public://water/early.*", "data.test": "public://water/middle.*"},
    "bpic": {"data.train": LOGS.format("[1-3]"), "data.test": LOGS.format(4)},
}
SEED = {"seed": 100}
RATES, ROUNDS = [0.001, 0.003], [5, 10, 20]
STRENGTHS = {
    "fedprox": ("fedprox.mu", [0.01, 0.1, 1]),
    "fedgen-paper": ("fedgen.alpha", [0.7, 0.8, 1.5]),
    "fediir": ("fediir.gamma", [0.001, 1, 100]),
    "fedsr": ("fedsr.l2", [0.001, 0.01, 0.1]),
    "fedgma": ("fedgma.agreement", [0.2, 0.5, 0.8]),
    "vrex": ("vrex.penalty", [1, 10, 100]),
    "afl": ("afl.step", [0.1, 1, 10]),
}


def training(store: Store, presets: list[str]) -> None:
    """A shorter run is the start of a longer one, so one run gives every number of rounds."""
    trials = []
    for preset, rate in product(presets, RATES):
        changes = SEED | {"training.learning-rate": rate, "rounds": ROUNDS[-1], "track.test": True}
        trials += trials_of([preset], ["oracle"], {**VALIDATION[preset], **changes}, str(rate), 1)
    rows = []
    for trial, _ in store.outcomes(trials):
        lines = store.folder.run_of(trial).metrics.read_text().splitlines()
        scores = [json.loads(lines[rounds - 1])["test"]["accuracy"] for rounds in ROUNDS]
        rows.append([*trial.case.values(), *(f"{100 * each:.1f}" for each in scores)])
    print_table(["Preset", "Learning rate", *(f"{each} rounds" for each in ROUNDS)], rows)


def strengths(store: Store, presets: list[str]) -> None:
    table = store.table(
        [
            trial
            for preset, (name, (key, values)) in product(presets, STRENGTHS.items())
            for value in values
            for trial in trials_of(
                [preset], [name], {**VALIDATION[preset], **SEED, key: value}, str(value), 1
            )
        ]
    )
    print_table(
        ["", "Setting", *presets],
        (
            [NAMES[name], f"`{key}`: {', '.join(map(str, values))}"]
            + [
                ", ".join(table[preset, str(value), name].cell("accuracy") for value in values)
                for preset in presets
            ]
            for name, (key, values) in STRENGTHS.items()
        ),
    )


if __name__ == "__main__":
    stage = {"training": training, "strengths": strengths}[sys.argv[1]]
    stage(Store(Path("runs/paper")), sys.argv[2:] or PRESETS)
