"""The tables and figures of the FedGen paper's section V, with its own numbers beside ours.

python benchmarks/paper.py [PART]... [--out runs/paper]
"""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import paper_figures
from paper_runs import BASELINES, NAMES, OURS, PRESETS, RIVALS, STRICT, TITLES, Store, trials_of
from runs import NOTHING_INJECTED, PLAIN, print_table

from fedgen_app.comparison.table import Row
from fedgen_app.config.settings import Settings
from fedgen_app.config.sources import load_settings
from fedgen_app.datasets.sites import Sites
from fedgen_app.inference.adapt import adapt_model
from fedgen_app.results.folder import RunFolder
from fedgen_app.results.saved_model import SavedModel

# Test accuracies from the paper's Tables II to IV, in the order of our columns.
TABLE_2 = {
    "erm": [9.6, 63.4, 73.2, 65.3, 73.7],
    "fedavg": [9.6, 61.3, 70.1, 63.8, 71.7],
    "fedprox": [9.6, 61.1, 71.5, 66.1, 71.2],
    "oracle": [62.5, 82.8, 89.9, 88.1, 88.7],
    "fedgen-paper": [60.9, 82.3, 87.5, 85.6, 86.1],
}
TABLE_2_TRAINING = {
    "erm": [85.6, 92.3, 98.1, 88.7, 77.1],
    "fedavg": [83.3, 91.5, 98.0, 89.3, 77.1],
    "fedprox": [75.0, 91.3, 96.7, 87.7, 73.9],
    "oracle": [66.6, 82.1, 93.0, 74.9, 78.0],
    "fedgen-paper": [58.3, 81.8, 94.2, 64.3, 74.8],
}
TABLE_3 = {
    "Paper's rule": TABLE_2["fedgen-paper"],
    "Without scaling": [9.6, 55.6, 74.9, 65.5, 71.2],
    "Without masks": [9.6, 61.1, 68.1, 63.4, 70.0],
    "Without the penalty": [9.6, 59.7, 70.4, 61.3, 69.3],
}
TABLE_4 = {
    "erm": [63.4, 63.0, 62.6, 62.0],
    "fedavg": [61.3, 61.0, 60.3, 60.0],
    "fedprox": [61.1, 60.7, 60.6, 60.3],
    "oracle": [82.8, 82.8, 82.6, 82.8],
    "fedgen-paper": [82.3, 82.1, 82.1, 82.2],
}
ABLATIONS = {
    "Paper's rule": {},
    "Without scaling": {"fedgen.alpha": 1},
    "Without masks": {"fedgen.mask-rate": 0, "fedgen.initial-mask": 20},  # a gate of 1
    "Without the penalty": {"fedgen.penalty": 0},
}


def show(
    title: str,
    heads: Iterable[object],
    lines: Mapping[str, Sequence[Row]],
    papers: Mapping[str, Sequence[float]] | None = None,
    figure: str = "accuracy",
) -> None:
    def cell(name: str, place: int, row: Row) -> str:
        theirs = f" ({papers[name][place]})" if papers and name in papers else ""
        return row.cell(figure) + f", {row.failed} failed" * bool(row.failed) + theirs

    print(f"{title}. Last round, three seeds{'; the paper in brackets' if papers else ''}.\n")
    print_table(
        ["", *heads],
        (
            [NAMES.get(name, name), *(cell(name, *each) for each in enumerate(rows))]
            for name, rows in lines.items()
        ),
    )


def by_preset(
    store: Store, presets: list[str], strategies: Iterable[str], **overrides: object
) -> dict[str, list[Row]]:
    table = store.table(trials_of(presets, strategies := list(strategies), overrides))
    return {name: [table[preset, "", name] for preset in presets] for name in strategies}


def show_masks(presets: list[str], lines: Mapping[str, Sequence[Row]]) -> None:
    def masks(row: Row) -> str:
        return ", ".join(f"{name} {count}" for name, count in sorted(row.masked.items())) or "-"

    print("Features masked, and in how many of the three runs.\n")
    print_table(
        ["", *map(TITLES.get, presets)],
        ([NAMES[name], *map(masks, rows)] for name, rows in lines.items() if name in OURS | STRICT),
    )


def headline(store: Store) -> None:
    lines, heads = by_preset(store, PRESETS, BASELINES | OURS), list(map(TITLES.get, PRESETS))
    show("Table II, at unseen sites", heads, lines, TABLE_2)
    show("Table II, at the training sites", heads, lines, TABLE_2_TRAINING, "validation_accuracy")
    show_masks(PRESETS, lines)


def rivals(store: Store) -> None:
    lines = by_preset(store, PRESETS, STRICT | RIVALS)
    show("Table II, continued", map(TITLES.get, PRESETS), lines)


def mixed(store: Store) -> None:
    names = ["fedavg", *OURS, *STRICT, *RIVALS]
    lines = by_preset(store, PRESETS, names, **{"data.inject-layout": "mixed"})
    show("Both distributions within every client", map(TITLES.get, PRESETS), lines)
    show_masks(PRESETS, lines)


def adapted(store: Store) -> None:
    """Adapt guarded FedGen's model to each unseen site's rows, without their labels."""
    lines: dict[str, list[str]] = {}
    for layout, title in ((None, "One distribution"), ("mixed", "Both distributions")):
        overrides = {"data.inject-layout": layout} if layout else {}
        for preset in PRESETS:
            store.outcomes(trials := trials_of([preset], ["fedgen"], overrides))
            scores = [_accuracies(each.settings, store.folder.run_of(each)) for each in trials]
            for name, own in zip(("as shipped", "adapted"), np.transpose(scores), strict=True):
                cell = f"{own.mean():.1f} ± {own.std(ddof=1):.1f}"
                lines.setdefault(f"{title}, {name}", []).append(cell)
    print_table(["", *map(TITLES.get, PRESETS)], ([name, *row] for name, row in lines.items()))


def _accuracies(settings: Settings, folder: RunFolder) -> np.ndarray:
    shipped, hits = SavedModel.read(folder.model), []
    with closing(Sites(settings.data, settings.seed)) as sites:
        for name in filter(sites.is_held_out, sites.names):
            table, task = sites.table(name, "test", shipped.schema.plan), shipped.schema.task
            models, targets = (
                (shipped, adapt_model(shipped, table)),
                task.encode_targets(table.labels),
            )
            hits.append([task.row_scores(e.logits(table.columns), targets, None) for e in models])
    return 100 * np.hstack(hits).mean(axis=1)


def ablations(store: Store) -> None:
    lines = {
        name: by_preset(store, PRESETS, ["fedgen-paper"], **changes)["fedgen-paper"]
        for name, changes in ABLATIONS.items()
    }
    show("Table III", map(TITLES.get, PRESETS), lines, TABLE_3)


def distributions(store: Store) -> None:
    [shortcut], counts, names = load_settings("ag-news").data.inject, [2, 4, 6, 8], BASELINES | OURS
    trials = []
    for count in counts:
        rates = np.linspace(*shortcut.train, count).round(4).tolist()
        injected = {"data.inject": [{"name": shortcut.name, "train": rates}]}
        trials += trials_of(["ag-news"], names, injected, str(count))
    table = store.table(trials)
    lines = {name: [table["ag-news", str(count), name] for count in counts] for name in names}
    show("Table IV, AG News by the number of training distributions", counts, lines, TABLE_4)


def natural(store: Store) -> None:
    rounds, names = {"har": 20, "air": 60, "heart": 30}, ["erm", "fedavg", "fedprox", *OURS]
    presets, lines = list(rounds), {name: [] for name in [*names, *STRICT, *RIVALS]}
    for preset in presets:
        overrides = PLAIN | NOTHING_INJECTED | {"rounds": rounds[preset]}
        for name, rows in by_preset(store, [preset], lines, **overrides).items():
            lines[name] += rows
    show("Nothing injected", map(TITLES.get, presets), lines)
    show_masks(presets, lines)


PARTS: dict[str, Callable[[Store], None]] = {
    "headline": headline,
    "rivals": rivals,
    "mixed": mixed,
    "adapted": adapted,
    "ablations": ablations,
    "distributions": distributions,
    "natural": natural,
    "figure-1": paper_figures.with_and_without,
    "figure-2": paper_figures.local_steps,
    "figure-3": paper_figures.convergence,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    asked = parser.parse_args()
    if unknown := set(asked.parts) - PARTS.keys():
        parser.error(f"there is no part '{min(unknown)}'")
    for part in asked.parts or PARTS:
        PARTS[part](Store(asked.out))
