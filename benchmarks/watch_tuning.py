"""The comparison behind the defaults. Subjects 9 and 10, the test sites, play no part in it.

Subjects 1 to 8 take turns, two at a time, as validation sites at which the shortcuts fail.
"""

from itertools import product
from statistics import mean

from runs import FEDAVG, NOTHING_INJECTED, ORACLE, PAPER, Overrides, masked, run_cases

FOLDS = [
    {
        "data.skip-clients": ["subject-09", "subject-10"],
        "data.test-clients": [f"subject-{first:02d}", f"subject-{first + 1:02d}"],
        "seed": seed,
    }
    for first in (1, 3, 5, 7)
    for seed in (100, 101)
]


def grid(base: Overrides, axes: dict[str, list[object]]) -> list[Overrides]:
    return [base | dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


LOCAL_TRAINING: dict[str, list[object]] = {
    "training.learning-rate": [0.001, 0.003, 0.01],
    "training.steps": [10, 20, 40],
}
CASES = [
    *grid(PAPER, LOCAL_TRAINING),
    *grid(FEDAVG, LOCAL_TRAINING),
    *grid(ORACLE, LOCAL_TRAINING),
    *grid(PAPER, {"fedgen.alpha": [0.7, 0.8, 0.9, 1.0], "fedgen.mask-rate": [0.3, 1, 3]}),
    *grid(PAPER, {"fedgen.l1-scope": ["all", "first-layer"], "fedgen.penalty": [0, 1]}),
    # These have no defence against shortcuts, so they are tuned on data without any.
    *grid(NOTHING_INJECTED, {"strategy": ["fedprox"], "fedprox.mu": [0.001, 0.01, 0.1]}),
    *grid(NOTHING_INJECTED, {"strategy": ["fedavgm"], "fedavgm.server-momentum": [0.3, 0.5, 0.9]}),
    *grid(NOTHING_INJECTED, {"strategy": ["fedadam"], "fedadam.eta": [0.01, 0.03, 0.1]}),
    *grid(NOTHING_INJECTED, {"strategy": ["fedyogi"], "fedyogi.eta": [0.01, 0.03, 0.1]}),
]

if __name__ == "__main__":
    print("| Settings | Accuracy at validation sites | Shortcuts masked | Real channels masked |")
    print("|---|---|---|---|")
    for case, summaries in zip(CASES, run_cases(CASES, FOLDS), strict=True):
        settings = " ".join(f"{key}={value}" for key, value in case.items())
        accuracy = mean(summary["test_accuracy"] for summary in summaries)
        print(f"| {settings} | {100 * accuracy:.1f} | {masked(summaries)} |", flush=True)
