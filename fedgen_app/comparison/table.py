"""Runs' summaries as one table, with a mean and a standard deviation over seeds in each cell."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from fedgen_app.common.formatting import join_limited
from fedgen_app.comparison.plan import HELD_OUT, Trial
from fedgen_app.inference.csv_text import write_csv
from fedgen_app.results.scores import UNSEEN_SITES

Summary = Mapping[str, Any]
Outcome = tuple[Trial, Summary | None]  # none, if the run failed

ALL_SITES = "(mean)"
MASKS_SHOWN = 4
# By a figure's name in the CSV files: its heading, and where a summary has it.
FIGURES = {
    "accuracy": ("Accuracy", ["test_accuracy"]),
    "balanced_accuracy": ("Balanced", ["test_balanced_accuracy"]),
    "auc": ("AUC", ["test_auc"]),
    "worst_site": ("Worst site", ["worst_client", "test_accuracy"]),
    "validation_accuracy": ("Validation", ["validation_accuracy"]),
    "personal_own": ("Personal, own", ["personal", "own"]),
    "personal_others": ("Personal, others", ["personal", "others"]),
}


@dataclass(frozen=True)
class Row:
    case: dict[str, str]
    strategy: str
    figures: dict[str, list[float]]  # one for each seed that has the figure
    masked: Counter[str]  # in how many runs
    scopes: set[str]
    runs: int
    failed: int
    is_mean: bool = False  # over the sites that were left out in turn

    def mean_and_spread(self, figure: str) -> tuple[float | None, float | None]:
        values = self.figures[figure]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None

    def cell(self, figure: str) -> str:
        parts = [each for each in self.mean_and_spread(figure) if each is not None]
        return " ± ".join(f"{100 * each:.1f}" for each in parts) or "-"


def rows_of(outcomes: Sequence[Outcome]) -> list[Row]:
    """Where sites are left out in turn, rows for their mean follow."""
    cases = [(outcome[0].case, outcome, False) for outcome in outcomes]
    cases += [
        (c | {HELD_OUT: ALL_SITES}, outcome, True) for c, outcome, _ in cases if HELD_OUT in c
    ]
    groups: dict[Any, list[Outcome]] = defaultdict(list)
    for case, outcome, is_mean in cases:
        groups[tuple(case.items()), outcome[0].strategy, is_mean].append(outcome)
    return [
        replace(_row(dict(case), strategy, group), is_mean=is_mean)
        for (case, strategy, is_mean), group in groups.items()
    ]


def as_cells(rows: Sequence[Row]) -> list[list[str]]:
    """With the headings first. A figure that no run has gets no column."""
    figures, mixed = _present(rows), len(_scopes(rows)) > 1
    heads = [*rows[0].case, "Strategy", "Runs", *(FIGURES[name][0] for name in figures)]
    return [[*heads, *["Tested on"] * mixed, "Masked"]] + [
        [
            *row.case.values(),
            row.strategy,
            f"{row.runs - row.failed} of {row.runs}" if row.failed else str(row.runs),
            *map(row.cell, figures),
            *[", ".join(sorted(row.scopes))] * mixed,
            join_limited(list(_masked(row)), MASKS_SHOWN) or "-",
        ]
        for row in rows
    ]


def tested_on(rows: Sequence[Row]) -> str:
    if len(scopes := _scopes(rows)) != 1:
        return "on test rows"
    return "at unseen sites" if UNSEEN_SITES in scopes else "on the training sites' own test rows"


def caption(rows: Sequence[Row]) -> str:
    return (
        f"Percent {tested_on(rows)}: the mean ± the standard deviation over seeds. Validation is "
        "at the training sites.\nSelection rule: the last round's model, at the given settings."
    )


def as_markdown(cells: Sequence[Sequence[str]]) -> str:
    lines = [list(map(_as_text, each)) for each in cells]
    lines.insert(1, ["---"] * len(cells[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def table_as_csv(rows: Sequence[Row]) -> str:
    figures = _present(rows)
    return _csv(
        {**row.case, "strategy": row.strategy, "runs": row.runs, "failed": row.failed}
        | {
            f"{name}_{part}": value
            for name in figures
            for part, value in zip(("mean", "sd"), row.mean_and_spread(name), strict=True)
        }
        | {"test_scope": "; ".join(sorted(row.scopes)), "masked": "; ".join(_masked(row))}
        for row in rows
    )


def runs_as_csv(outcomes: Sequence[Outcome]) -> str:
    return _csv(
        {**trial.case, "strategy": trial.strategy, "seed": trial.settings.seed}
        | {name: _figure(summary, name) for name in FIGURES}
        | {"masked": "; ".join(summary["suppressed"] if summary else [])}
        | {"folder": f"runs/{trial.folder_name}"}
        for trial, summary in outcomes
    )


def _row(case: dict[str, str], strategy: str, outcomes: Sequence[Outcome]) -> Row:
    figures = {}
    for name in FIGURES:
        by_seed: dict[int, list[Any]] = defaultdict(list)
        for trial, summary in outcomes:
            by_seed[trial.settings.seed].append(_figure(summary, name))
        # A mean over only some of the sites could not be compared with another strategy's.
        over_sites = min if name == "worst_site" else fmean
        figures[name] = [over_sites(each) for each in by_seed.values() if None not in each]
    done = [summary for _, summary in outcomes if summary]
    masked = Counter(name for summary in done for name in summary["suppressed"])
    scopes = {summary["test_scope"] for summary in done}
    return Row(case, strategy, figures, masked, scopes, len(outcomes), len(outcomes) - len(done))


def _figure(summary: Any, name: str) -> float | None:
    for key in FIGURES[name][1]:
        summary = (summary or {}).get(key)
    return summary


def _present(rows: Sequence[Row]) -> list[str]:
    return [name for name in FIGURES if any(row.figures[name] for row in rows)]


def _scopes(rows: Sequence[Row]) -> set[str]:
    return {scope for row in rows for scope in row.scopes}


def _masked(row: Row) -> Iterator[str]:
    for name, count in row.masked.most_common():
        yield name if count == row.runs else f"{name} in {count} of {row.runs}"


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]|:(?=//)", r"\\\g<0>", " ".join(text.split()))


def _csv(records: Iterable[Mapping[str, Any]]) -> str:
    records, stream = list(records), io.StringIO()
    columns = {key: ["" if r[key] is None else r[key] for r in records] for key in records[0]}
    write_csv({key: np.array(values, dtype=object) for key, values in columns.items()}, stream)
    return stream.getvalue()
