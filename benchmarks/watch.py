"""Accuracy at the two unseen subjects of the `watch` preset: last round, seeds 0 to 2."""

from statistics import mean, stdev

from runs import AS_PRINTED, FEDAVG, NOTHING_INJECTED, ORACLE, PAPER, Overrides, masked, run_cases

SEEDS = [{"seed": seed} for seed in range(3)]
# FedAvg's best local training in watch_tuning.py, with shortcuts and without.
TUNED: Overrides = {"training.steps": 40}

METHODS = {"FedGen": {}, "paper's rule": PAPER, "FedAvg": FEDAVG, "oracle": ORACLE}

CASES: dict[str, Overrides] = {
    "FedGen (the default run)": {},
    "FedAvg": FEDAVG,
    "FedAvg, its best tuning": FEDAVG | TUNED,
    "FedProx": {"strategy": "fedprox"},
    "Oracle: FedAvg without the shortcuts": ORACLE,
    "Oracle, its best tuning": ORACLE | TUNED,
    "FedGen, no shortcuts": NOTHING_INJECTED,
    "FedGen, with the paper's penalty and L1": {"fedgen.penalty": 1, "fedgen.l1": 1e-5},
    "Paper's rule": PAPER,
    "Paper's rule, no shortcuts": PAPER | NOTHING_INJECTED,
    "Paper's rule, 30 rounds": PAPER | {"rounds": 30},
    "Paper's rule, update as printed": AS_PRINTED,
    "Paper's rule, update as printed, 30 rounds": AS_PRINTED | {"rounds": 30},
    **{
        f"{model.upper()}, {name}": overrides | {"model": model}
        for model in ("cnn", "gru")
        for name, overrides in METHODS.items()
    },
}

if __name__ == "__main__":
    print("| Run | Accuracy, % | Shortcuts masked | Real channels masked |")
    print("|---|---|---|---|")
    for name, summaries in zip(CASES, run_cases(list(CASES.values()), SEEDS), strict=True):
        scores = [100 * summary["test_accuracy"] for summary in summaries]
        accuracy = f"{mean(scores):.1f} ± {stdev(scores):.1f}"
        print(f"| {name} | {accuracy} | {masked(summaries)} |", flush=True)
