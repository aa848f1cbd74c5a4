"""Print the battery's runs as Markdown tables. Accuracies are means over seeds, in points."""

from typing import Any

import pandas as pd
from audit_cases import CASES
from audit_data import HELD_OUT
from runs import print_table

HARMLESS = ("none", "stable")
DIFFERING = ("one", "two", "near-copies", "continuous", "drifting")


def print_tables(outcomes: list[dict[str, Any]]) -> None:
    runs = pd.DataFrame(outcomes)
    runs["exact"] = [set(each["masked"]) == set(each["added"]) for each in outcomes]
    runs["alarm"] = ["shortcut" in each["verdicts"].values() for each in outcomes]
    runs["real"] = [bool(set(each["masked"]) - set(each["added"])) for each in outcomes]
    runs["flagged"] = [
        all(each["verdicts"].get(name) in ("shortcut", "unverified") for name in each["added"])
        for each in outcomes
    ]
    hundred, long = runs["sites"].notna(), runs["rounds"] > 10
    main = runs[~long]
    for part in (main[~main["data"].isin(HELD_OUT)], main[main["data"].isin(HELD_OUT)]):
        if len(part):
            _accuracy(part.dropna(subset="accuracy"))
            _verdicts(part[part["method"].isin(["guard", "audit"])])
    if (long & ~hundred).any():
        means = runs[long & ~hundred].groupby(["data", "method", "rounds"])["accuracy"].mean()
        rows = ([*key, *each.round(1)] for key, each in means.unstack().iterrows())
        print_table(["Data", "Method", "20 rounds", "200 rounds"], rows)
    if hundred.any():
        _hundred(runs[hundred])


def _accuracy(runs: pd.DataFrame) -> None:
    """Print the guard's lead over FedAvg in the harmless cases, and over the oracle in others."""
    rows = []
    for (data, skew), own in runs.groupby(["data", "skew"], sort=False):
        means = own.groupby(["method", "case"])["accuracy"].mean()
        fedavg, guard = means["fedavg"], means["guard"]
        oracle = fedavg["none"]
        leads = [guard[case] - fedavg[case] for case in HARMLESS]
        leads += [guard[case] - oracle for case in CASES if case not in HARMLESS]
        leads.append(means["mask"].min() - oracle)
        baselines = (f"{fedavg[case]:.1f}" for case in ("none", "one", "marker"))
        rows.append([data, "yes" if skew else "no", *baselines, *map(_signed, leads)])
    header = ["Data", "Skew", "Oracle", "FedAvg, one", "FedAvg, marker"]
    print_table([*header, *CASES, "With `mask`"], rows)


def _verdicts(runs: pd.DataFrame) -> None:
    def counts(own: pd.DataFrame) -> list[str]:
        harmless, differing = (own[own["case"].isin(each)] for each in (HARMLESS, DIFFERING))
        marked = own[(own["case"] == "marker") & own["skew"]]
        flagged = own[own["case"].isin([*DIFFERING, "same-everywhere"])]["flagged"]
        outcomes = [harmless["alarm"], differing["exact"], marked["exact"], flagged, own["real"]]
        return [f"{each.sum()} of {len(each)}" for each in outcomes]

    header = ["Data", "False alarms", "Exact set", "Marker, under skew", "Masked or unverified"]
    rows = [[data, *counts(own)] for data, own in runs.groupby("data", sort=False)]
    print_table([*header, "A real feature masked"], [*rows, ["All", *counts(runs)]])


def _hundred(runs: pd.DataFrame) -> None:
    rows = []
    for (data, skew), own in runs.groupby(["data", "skew"], sort=False):
        means = own.groupby(["method", "case"])["accuracy"].mean()
        oracle = means["fedavg", "none"]
        exact = own[(own["method"] == "guard") & (own["case"] == "one")]["exact"]
        leads = (_signed(means["guard", case] - oracle) for case in ("none", "one"))
        baselines = f"{oracle:.1f}", f"{means['fedavg', 'one']:.1f}"
        found = f"{exact.sum()} of {len(exact)}"
        rows.append([data, "yes" if skew else "no", *baselines, *leads, found])
    print_table(["Data", "Skew", "Oracle", "FedAvg, one", "none", "one", "Exact set"], rows)


def _signed(lead: float) -> str:
    return f"{lead:+.1f}" if round(lead, 1) else "0"
