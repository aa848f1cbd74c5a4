"""Real data sets through configs alone. `FEDGEN_DATA` names the folder that holds them."""

import sys
from statistics import mean, stdev

from runs import FEDAVG, PAPER, Summary, run_cases

SEEDS = {"air": 3, "har": 3, "bpic": 3}
STRATEGIES = {"fedavg": FEDAVG, "fedgen": {"strategy": "fedgen"}}
STRATEGIES["paper's rule"] = STRATEGIES["fedgen"] | PAPER


def row(summaries: list[Summary]) -> str:
    def average(key: str) -> float:
        return mean(each[key] for each in summaries)

    spread = stdev(each["test_accuracy"] for each in summaries)
    worst = mean(each["worst_client"]["test_accuracy"] for each in summaries)
    commonest = mean(
        max(part["rows"] for part in each["test_by_class"].values()) / each["test_rows"]
        for each in summaries
    )
    masked = sorted({name for each in summaries for name in each["suppressed"]})
    return (
        f"{100 * average('test_accuracy'):.1f} ± {100 * spread:.1f} | "
        f"{100 * average('test_balanced_accuracy'):.1f} | {average('test_macro_f1'):.3f} | "
        f"{average('test_auc'):.3f} | {100 * worst:.1f} | {100 * commonest:.1f} | "
        f"{', '.join(masked) or '-'}"
    )


if __name__ == "__main__":
    print("| Config | Strategy | Accuracy, % | Balanced | Macro F1 | AUC | Worst site |", end="")
    print(" Majority class | Masked |\n" + "|---" * 9 + "|")
    for config in sys.argv[1:] or SEEDS:
        cases = [{"config": config} | overrides for overrides in STRATEGIES.values()]
        seeds = [{"seed": seed} for seed in range(SEEDS[config])]
        for strategy, summaries in zip(STRATEGIES, run_cases(cases, seeds), strict=True):
            print(f"| {config} | {strategy} | {row(summaries)} |", flush=True)
