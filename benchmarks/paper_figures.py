"""The FedGen paper's Figures 1 to 3, for `paper.py`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from paper_runs import NAMES, PRESETS, TITLES, Store, trials_of
from runs import print_table

from fedgen_app.comparison.figure import draw_lines, plot_style, series_style
from fedgen_app.config.sources import load_settings

METHODS = ["fedavg", "fedprox", "oracle", "fedgen-paper", "fedgen"]
STEPS = [20, 50, 80, 110, 140]
SPREAD = "mean and standard deviation of three seeds"


@contextmanager
def drawing(store: Store, number: int, title: str, *shape: int) -> Iterator[Any]:
    with plot_style():
        figure = Figure((max(6, 2.4 * shape[1]), 1 + 2.5 * shape[0]), layout="constrained")
        panels = figure.subplots(*shape, squeeze=False)
        yield panels
        figure.suptitle(title, size=10)
        figure.legend(
            *panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5
        )
        figure.savefig(file := store.folder.path / f"figure-{number}.png", dpi=100)
    print(f"Wrote {file}\n")


def with_and_without(store: Store) -> None:
    """On ten clients, as in the paper's introduction."""
    cases = {"fedavg": "With the shortcut", "oracle": "Without it"}
    table = store.table(trials_of(["sst2"], cases, {"data.partition.clients": 10}))
    with drawing(store, 1, f"FedAvg on SST-2, last round: {SPREAD}", 1, 1) as [[axes]]:
        for shift, (name, label) in zip((-0.2, 0.2), cases.items(), strict=True):
            row = table["sst2", "", name]
            figures = [row.mean_and_sd(each) for each in ("validation_accuracy", "accuracy")]
            means, spreads = 100 * np.array(figures).T
            bars = axes.bar(np.arange(2) + shift, means, 0.38, yerr=spreads, label=label, zorder=2)
            axes.bar_label(bars, fmt="%.1f")
        axes.set_xticks([0, 1], ["At the training sites", "At the unseen site"])
        axes.set(ylabel="Accuracy, %", ylim=(0, 100))
        axes.grid(visible=False, axis="x")


def local_steps(store: Store) -> None:
    """The audit does not depend on the steps, so the guard would repeat the oracle's line."""
    methods = METHODS[:-1]
    trials = [
        trial
        for preset in PRESETS
        for steps in STEPS
        for trial in trials_of([preset], methods, {"training.steps": steps}, str(steps))
    ]
    table = store.table(trials)
    title = f"Accuracy at unseen sites by local steps, last round: {SPREAD}"
    with drawing(store, 2, title, 1, len(PRESETS)) as [panels]:
        for preset, axes in zip(PRESETS, panels, strict=True):
            rows = [
                replace(row, case={"Local steps": steps}, strategy=NAMES[name])
                for (own, steps, name), row in table.items()
                if own == preset
            ]
            draw_lines(axes, rows)
            axes.set_title(TITLES[preset])
        panels[0].set_ylabel("Accuracy, %")
    ends = str(STEPS[0]), str(STEPS[-1])
    print(f"Figure 2, at {' and at '.join(ends)} steps.\n")
    print_table(
        ["", *map(TITLES.get, PRESETS)],
        (
            [NAMES[name]]
            + [
                ", ".join(table[each, end, name].cell("accuracy") for end in ends)
                for each in PRESETS
            ]
            for name in methods
        ),
    )


def convergence(store: Store) -> None:
    """For at least ten rounds."""
    trials = []
    for preset in PRESETS:
        tracked = {"rounds": max(load_settings(preset).rounds, 10)}
        trials += trials_of(
            [preset], METHODS, tracked | {"track.test": True, "track.dissimilarity": True}
        )
    records = defaultdict(list)
    for trial, _ in store.outcomes(trials):
        lines = store.folder.run_of(trial).metrics.read_text().splitlines()
        records[trial.case["preset"], trial.strategy].append(list(map(json.loads, lines)))
    parts = {
        "Accuracy at unseen sites, %": lambda record: 100 * record["test"]["accuracy"],
        "B-local dissimilarity": lambda record: record["train"]["dissimilarity"],
    }
    with drawing(store, 3, f"Every round's model: {SPREAD}", 2, len(PRESETS)) as rows:
        for panels, (label, read) in zip(rows, parts.items(), strict=True):
            for preset, axes in zip(PRESETS, panels, strict=True):
                for number, name in enumerate(METHODS):
                    curves = np.array([list(map(read, run)) for run in records[preset, name]])
                    draw_curves(axes, curves, series_style(number, NAMES[name]))
                axes.set(title=TITLES[preset], xlabel="Round")
            panels[0].set_ylabel(label)


def draw_curves(axes: Any, curves: np.ndarray, look: dict[str, Any]) -> None:
    rounds, mean, spread = np.arange(curves.shape[1]) + 1, curves.mean(0), curves.std(0, ddof=1)
    axes.plot(rounds, mean, markevery=0.25, **look)
    axes.fill_between(rounds, mean - spread, mean + spread, color=look["color"], alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
