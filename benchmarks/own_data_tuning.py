"""How the settings in `configs/` were chosen, without their test sites or test rows.

Air and HAR hold out some of their training sites instead. The others use validation rows.
"""

import sys
from itertools import product
from statistics import mean

from runs import Overrides, run_cases

AIR_TEST = ["Dingling", "Nongzhanguan", "Wanshouxigong"]
# By config: the figure that is compared, and the runs that it is averaged over.
VALIDATION: dict[str, tuple[str, list[Overrides]]] = {
    "heart": ("validation_accuracy", [{"seed": seed} for seed in range(100, 110)]),
    "bpic": ("validation_accuracy", [{"seed": 100}]),
    "air": (
        "test_accuracy",
        [
            {"data.skip-clients": AIR_TEST, "data.test-clients": stations, "seed": 100}
            for stations in (["Changping", "Guanyuan"], ["Shunyi", "Wanliu"])
        ],
    ),
    "har": (
        "test_accuracy",
        [
            {"data.test": [], "data.test-clients": subjects, "seed": 100}
            for subjects in (["1", "5", "14", "19", "27"], ["3", "7", "16", "22", "29"])
        ],
    ),
}
GRID = [
    {"rounds": rounds, "training.learning-rate": rate}
    for rounds, rate in product([10, 30, 60], [0.001, 0.003])
]

if __name__ == "__main__":
    for config in sys.argv[1:] or VALIDATION:
        figure, repeats = VALIDATION[config]
        cases = [{"config": config} | settings for settings in GRID]
        for settings, summaries in zip(GRID, run_cases(cases, repeats), strict=True):
            print(config, settings, f"{mean(each[figure] for each in summaries):.1%}", flush=True)
