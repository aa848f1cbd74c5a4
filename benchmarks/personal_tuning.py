"""The settings of personalisation, tried on images that the benchmark never uses.

python benchmarks/personal_tuning.py WORK
"""

import sys
from itertools import product
from pathlib import Path
from statistics import fmean

from personal import BY_ACCURACY, ELECTED, FINE_TUNING, OURS, PAPER
from personal_runs import Run, outcomes_of
from runs import print_table

DATA, SEEDS = ("cifar10-tuning", "cifar100-tuning"), (10, 11)
RATES = (0.003, 0.001, 0.0003, 0.0001)
METHODS = {
    "Fine-tuning": FINE_TUNING,
    "Ours": OURS,
    "Ours, 5 elected": OURS | ELECTED,
    "The paper's LGFL": PAPER,
    "Fine-tuning the head": FINE_TUNING | {"finetune.layers": "head"},
    "Ditto, lambda 0.1": BY_ACCURACY | {"strategy": "ditto", "ditto.lambda": 0.1},
    "Ditto, lambda 1": BY_ACCURACY | {"strategy": "ditto", "ditto.lambda": 1},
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
