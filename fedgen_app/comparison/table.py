"""The table gives each metric's mean and standard deviation over seeds, as text or CSV."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from fedgen_app.common.formatting import join_limited
from fedgen_app.common.metrics import Metric, metric_of
from fedgen_app.comparison.plan import HELD_OUT, Trial
from fedgen_app.inference.csv_text import write_csv
from fedgen_app.report.baselines import HEADERS
from fedgen_app.report.tasks import TASK_REPORTS
from fedgen_app.results.scores import UNSEEN_SITES
from fedgen_app.tasks.registry import TASKS

Summary = Mapping[str, Any]
Outcome = tuple[Trial, Summary | None]  # None if the run failed

ALL_SITES = "(mean)"
MASKS_SHOWN = 4
RULES = {"best": "the lowest validation loss", "last": "the last round's model"}


class Column(NamedTuple):
    header: str
    metric: Metric
    keys: tuple[str, ...]  # that lead to its value in a summary


@dataclass(frozen=True)
class Row:
    case: dict[str, str]
    strategy: str
    task: str
    metrics: dict[str, list[float]]  # by column: a value for each seed that has one
    masked: Counter[str]  # by feature: the number of runs
    scopes: set[str]
    delivered: set[str]  # the runs' values of `deliver`
    runs: int
    failed: int
    is_mean: bool  # over the sites that were held out in turn

    @property
    def score_name(self) -> str:
        return TASKS[self.task].score_name

    @property
    def metric(self) -> Metric:
        return metric_of(self.score_name)

    @property
    def merit(self) -> float:
        return self.metric.merit(self.score)

    @property
    def scores(self) -> list[float]:
        return self.metrics[self.score_name]

    @property
    def score(self) -> float:
        return fmean(self.scores)

    def mean_and_sd(self, metric: str) -> tuple[float | None, float | None]:
        values = self.metrics[metric]
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None

    def cell(self, metric: str) -> str:
        parts = [part for part in self.mean_and_sd(metric) if part is not None]
        if self.metric.in_percent:
            return " ± ".join(f"{100 * part:.1f}" for part in parts) or "-"
        return " ± ".join(map(_columns(self.task)[metric].metric.format, parts)) or "-"


def make_rows(outcomes: Sequence[Outcome]) -> list[Row]:
    """Return a row for each case and strategy, and then any means over the held-out sites."""
    cases = [(outcome[0].case, outcome, False) for outcome in outcomes]
    cases += [(c | {HELD_OUT: ALL_SITES}, each, True) for c, each, _ in cases if HELD_OUT in c]
    groups = defaultdict(list)
    for case, outcome, is_mean in cases:
        groups[tuple(case.items()), outcome[0].strategy, is_mean].append(outcome)
    task = _task(outcomes)
    return [_row(dict(case), group, is_mean, task) for (case, _, is_mean), group in groups.items()]


def as_cells(rows: Sequence[Row]) -> list[list[str]]:
    """Return the headers, and then each row's cells."""
    columns, is_mixed = _filled_columns(rows), len(_scopes(rows)) > 1
    scope = ["Tested on"] if is_mixed else []
    lines = [[*rows[0].case, "Strategy", "Runs", *columns.values(), *scope, "Masked"]]
    for row in rows:
        runs = f"{row.runs - row.failed} of {row.runs}" if row.failed else str(row.runs)
        scope = [", ".join(sorted(row.scopes))] if is_mixed else []
        masked = join_limited(list(_masked(row)), MASKS_SHOWN) or "-"
        metrics = map(row.cell, columns)
        lines.append([*row.case.values(), row.strategy, runs, *metrics, *scope, masked])
    return lines


def describe_scope(rows: Sequence[Row]) -> str:
    if len(scopes := _scopes(rows)) != 1:
        return "on test rows"
    return "at unseen sites" if UNSEEN_SITES in scopes else "on the training sites' own test rows"


def selection_rule(rows: Sequence[Row]) -> str:
    used = {each for row in rows for each in row.delivered} or {"last"}
    return "Selection rule: " + " or ".join(RULES[each] for each in sorted(used))


def caption(rows: Sequence[Row]) -> str:
    kind = "Percent" if rows[0].metric.in_percent else "Scores"
    return (
        f"{kind} {describe_scope(rows)}: the mean ± the standard deviation over seeds. Validation "
        f"is at the training sites.\n{selection_rule(rows)}, at the given settings."
    )


def as_markdown(cells: Sequence[Sequence[str]]) -> str:
    lines = [list(map(_escape_markdown, line)) for line in cells]
    lines.insert(1, ["---"] * len(cells[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def table_as_csv(rows: Sequence[Row]) -> str:
    columns = _filled_columns(rows)
    return _as_csv(
        {**row.case, "strategy": row.strategy, "runs": row.runs, "failed": row.failed}
        | {
            f"{name}_{statistic}": value
            for name in columns
            for statistic, value in zip(("mean", "sd"), row.mean_and_sd(name), strict=True)
        }
        | {"test_scope": "; ".join(sorted(row.scopes)), "masked": "; ".join(_masked(row))}
        for row in rows
    )


def runs_as_csv(outcomes: Sequence[Outcome]) -> str:
    task = _task(outcomes)
    unused = HEADERS.keys() - _filled_columns(make_rows(outcomes)).keys()
    return _as_csv(
        {**trial.case, "strategy": trial.strategy, "seed": trial.settings.seed}
        | {name: each for name, each in _read_metrics(task, summary).items() if name not in unused}
        | {"masked": "; ".join(summary["suppressed"] if summary else [])}
        | {"folder": f"runs/{trial.folder_name}"}
        for trial, summary in outcomes
    )


def _read_metrics(task: str, summary: Summary | None) -> dict[str, Any]:
    """Return a run's value for each column, or None where it has none."""
    metrics = {}
    for name, column in _columns(task).items():
        value: Any = summary
        for key in column.keys:
            value = (value or {}).get(key)
        metrics[name] = value
    return metrics


def _task(outcomes: Sequence[Outcome]) -> str:
    """Return the task of the first run that finished. Each run infers its own."""
    return next((summary["task"] for _, summary in outcomes if summary), "classification")


def _columns(task: str) -> dict[str, Column]:
    """Return the columns by their names in the CSV files."""
    score = TASKS[task].score_name
    tested = {score: metric_of(score).title} | TASK_REPORTS[task].comparison_columns
    of_score = {
        **{name: (header, "test_baselines", name, score) for name, header in HEADERS.items()},
        "worst_site": ("Worst site", "worst_client", f"test_{score}"),
        f"validation_{score}": ("Validation", f"validation_{score}"),
        "personal_own": ("Personal, own", "personal", "own"),
        "personal_others": ("Personal, others", "personal", "others"),
    }
    return {name: Column(tested[name], metric_of(name), (f"test_{name}",)) for name in tested} | {
        name: Column(each[0], metric_of(score), each[1:]) for name, each in of_score.items()
    }


def _filled_columns(rows: Sequence[Row]) -> dict[str, str]:
    columns = _columns(rows[0].task)
    return {
        name: columns[name].header for name in columns if any(row.metrics[name] for row in rows)
    }


def _row(case: dict[str, str], outcomes: Sequence[Outcome], is_mean: bool, task: str) -> Row:
    strategy, merit = outcomes[0][0].strategy, metric_of(TASKS[task].score_name).merit
    by_seed, metrics = defaultdict(list), {}
    for trial, summary in outcomes:
        by_seed[trial.settings.seed].append(_read_metrics(task, summary))
    for name in _columns(task):
        over_sites = partial(min, key=merit) if name == "worst_site" else fmean
        seeds = [[run[name] for run in runs] for runs in by_seed.values()]
        # A mean over only some of the sites could not be compared with another strategy's.
        metrics[name] = [over_sites(values) for values in seeds if None not in values]
    done = [summary for _, summary in outcomes if summary]
    masked = Counter(name for summary in done for name in summary["suppressed"])
    scopes, runs = {summary["test_scope"] for summary in done}, len(outcomes)
    rules = {summary["deliver"] for summary in done}
    return Row(
        case, strategy, task, metrics, masked, scopes, rules, runs, runs - len(done), is_mean
    )


def _scopes(rows: Sequence[Row]) -> set[str]:
    return {scope for row in rows for scope in row.scopes}


def _masked(row: Row) -> Iterator[str]:
    for name, count in row.masked.most_common():
        yield name if count == row.runs else f"{name} in {count} of {row.runs}"


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]|:(?=//)", r"\\\g<0>", " ".join(text.split()))


def _as_csv(records: Iterable[Mapping[str, Any]]) -> str:
    records, stream = list(records), io.StringIO()
    columns = {key: ["" if r[key] is None else r[key] for r in records] for key in records[0]}
    write_csv({key: np.array(values, dtype=object) for key, values in columns.items()}, stream)
    return stream.getvalue()
