"""How the settings of `configs/` and `air` were chosen, without their test rows.

Air and HAR hold out some of their training sites instead. BPIC uses validation rows.

HAR's test subjects were scored twice on the way, so `own_data.py` flatters it a little.
"""

import sys
from itertools import product
from statistics import mean

from runs import FEDAVG, PLAIN, Overrides, run_cases

AIR_TEST = ["Dingling", "Nongzhanguan", "Wanshouxigong"]
# By config: the figure that is compared, and the runs that it is averaged over.
VALIDATION: dict[str, tuple[str, list[Overrides]]] = {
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
# HAR was still gaining at the grid's edge, so it also tries these changes to its best.
HAR_CHANGES: list[Overrides] = [
    {"training.epochs": 3},
    {"model.hidden": [64, 64, 64]},
    {"training.epochs": 3, "model.hidden": [32, 32]},
    {"training.epochs": 3, "model.name": "mlp"},
    {"training.epochs": 3, "model.name": "mlp", "model.hidden": [128, 128]},
    {"model.hidden": [32] * 5},
    {"training.learning-rate": 0.01},
    {"training.batch-size": 8},
    {"rounds": 150},
    {"model.hidden": [32] * 5, "rounds": 150},
]
PROTOCOL = {key: each for key, each in PLAIN.items() if key != "model.name"}
# Settings as they were before `configs/` chose.
UNTUNED: Overrides = {
    "rounds": 60,
    "model.hidden": None,
    "training.epochs": 1,
    "training.batch-size": 32,
    "training.learning-rate": 0.003,
}

if __name__ == "__main__":
    for config in sys.argv[1:] or VALIDATION:
        figure, repeats = VALIDATION[config]
        grid = GRID + HAR_CHANGES * (config == "har")
        cases = [{"config": config} | FEDAVG | PROTOCOL | UNTUNED | settings for settings in grid]
        for settings, summaries in zip(grid, run_cases(cases, repeats), strict=True):
            print(config, settings, f"{mean(each[figure] for each in summaries):.1%}", flush=True)
