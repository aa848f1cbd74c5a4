"""The settings of personalisation, tried on images that the benchmark never uses.

python benchmarks/personal_tuning.py WORK
"""

import sys
from itertools import product
from pathlib import Path
from statistics import fmean

from personal_runs import Run, outcomes_of
from runs import print_table

DATA, SEEDS = ("cifar10-tuning", "cifar100-tuning"), (10, 11)
RATES = (0.003, 0.001, 0.0003, 0.0001)
LGFL = {"strategy": "lgfl", "lgfl.patience": 3}
ELECTED, RANDOM = {"lgfl.election": "least-similar"}, {"lgfl.election": "random"}
METHODS = {
    "Fine-tuning": {"strategy": "finetune"},
    "Ours, 5 elected": LGFL | ELECTED,
    "Ours, 10 random": LGFL | RANDOM,
    "The paper's LGFL": LGFL | RANDOM | {"lgfl.blends": []},
    "Fine-tuning the head": {"strategy": "finetune", "finetune.layers": "head"},
    "Ditto, lambda 0.1": {"strategy": "ditto", "ditto.lambda": 0.1},
    "Ditto, lambda 1": {"strategy": "ditto", "ditto.lambda": 1},
    "Ours, 5 elected, no early stop": LGFL | ELECTED | {"lgfl.patience": None},
}


def runs_of(method: str, data: str, rate: float) -> list[Run]:
    overrides = METHODS[method] | {"personal.learning-rate": rate}
    return [Run.of(data, seed, overrides) for seed in SEEDS]


if __name__ == "__main__":
    wanted = [run for case in product(METHODS, DATA, RATES) for run in runs_of(*case)]
    outcomes = outcomes_of(wanted, Path(sys.argv[1]).absolute())

    def cell(method: str, data: str, rate: float) -> str:
        found = [outcomes[run]["personal"] for run in runs_of(method, data, rate)]
        own, others = (100 * fmean(each[key] for each in found) for key in ("own", "others"))
        return f"{own:.1f} / {others:.1f} / {(own + others) / 2:.1f}"

    for data in DATA:
        rows = [[method, *(cell(method, data, rate) for rate in RATES)] for method in METHODS]
        print_table([data, *RATES], rows)
