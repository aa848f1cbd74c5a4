"""One comparison from start to finish."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fedgen_app.common.errors import FedGenError, resumable, wrap_errors
from fedgen_app.common.formatting import (
    format_table,
    list_reasons,
    pluralize,
    print_lines,
    show_notices,
)
from fedgen_app.comparison import table
from fedgen_app.comparison.folder import ComparisonFolder
from fedgen_app.comparison.page import write_reports
from fedgen_app.comparison.plan import ORACLE, Trial, leaving_out
from fedgen_app.comparison.runner import carry_out
from fedgen_app.comparison.table import Outcome
from fedgen_app.datasets.recent import RecentFiles
from fedgen_app.datasets.sites import Sites
from fedgen_app.engines.preflight import check_before_start, check_code
from fedgen_app.report.run_page import announcing
from fedgen_app.results.folder import RunFolder, write_atomic


def compare(trials: Sequence[Trial], out: Path | None, jobs: int, by_site: bool = False) -> None:
    folder, files = ComparisonFolder.at(out), RecentFiles()
    _check(trials, files)
    if by_site:
        trials = _site_by_site(trials, files)
    with resumable(folder.plan), folder.held():
        folder.write_plan(trials)
        outcomes, failures = complete(trials, folder, jobs, files)
        _present(outcomes, folder)
        announcing(folder.report, lambda: write_reports(folder, anew=False))
    if failures:
        raise FedGenError(
            f"The table lacks {pluralize(len(failures), 'run')} that failed. {list_reasons(failures)}"
        )


def complete(
    trials: Sequence[Trial], folder: ComparisonFolder, jobs: int, files: RecentFiles
) -> tuple[list[Outcome], dict[str, str]]:
    """Also why each run that failed did so. No run that has finished is repeated."""
    runs = [folder.run_of(trial) for trial in trials]
    due = {run.path: t for run, t in zip(runs, trials, strict=True) if not run.summary.exists()}
    print_lines(f"{pluralize(len(due), 'run')} to do, of {len(trials):,}. Writing to {folder.path}")
    failures = {}
    ended = carry_out({path: trial.settings for path, trial in due.items()}, jobs, files)
    with closing(ended):
        for number, (path, failure) in enumerate(ended, 1):
            if failure:
                failures[due[path].title] = failure
            accuracy = (_summary(RunFolder(path)) or {}).get("test_accuracy")
            result = failure or ("done" if accuracy is None else f"{accuracy:.1%}")
            print_lines(f"{number:>{len(str(len(due)))}}/{len(due)}  {due[path].title}: {result}")
    return list(zip(trials, map(_summary, runs), strict=True)), failures


def _check(trials: Sequence[Trial], files: RecentFiles) -> None:
    """What would fail every run should fail at once."""
    for trial in trials:
        check_code(trial.settings)
    settings = trials[0].settings
    with closing(Sites(settings.data, settings.seed, files=files, device=settings.device)) as sites:
        found = check_before_start(settings, sites)
        of_rows = dict.fromkeys(notice for name in sites.names for notice in sites.notices(name))
    show_notices([*of_rows, *found.notices])
    if ORACLE in {t.strategy for t in trials} and not any(t.settings.data.inject for t in trials):
        print_lines(
            "Note: oracle is FedAvg without data.inject, and no other run here has that either."
        )


def _site_by_site(trials: Sequence[Trial], files: RecentFiles) -> list[Trial]:
    by_case: dict[tuple[str, ...], list[Trial]] = {}
    for trial in trials:
        by_case.setdefault(tuple(trial.case.values()), []).append(trial)
    planned = []
    for alike in by_case.values():
        settings = alike[0].settings
        with closing(Sites(settings.data, settings.seed, files=files)) as sites:
            if len(sites.training) < 2:
                raise FedGenError(
                    "--leave-one-site-out needs two training sites. Give a file for each, or set "
                    "data.client."
                )
            unseen = list(filter(sites.is_held_out, sites.names))
            planned += [
                leaving_out(each, site, unseen) for site in sites.training for each in alike
            ]
    return planned


def _summary(run: RunFolder) -> table.Summary | None:
    with wrap_errors(f"{run.summary} is damaged. Delete it, and it will be made again"):
        return json.loads(run.summary.read_bytes()) if run.summary.exists() else None


def _present(outcomes: Sequence[Outcome], folder: ComparisonFolder) -> None:
    from fedgen_app.comparison.figure import pictures  # it brings matplotlib

    rows = table.rows_of(outcomes)
    cells, caption = table.as_cells(rows), table.caption(rows)
    texts = {
        "table.md": f"{table.as_markdown(cells)}\n{caption}\n",
        "table.csv": table.table_as_csv(rows),
        "runs.csv": table.runs_as_csv(outcomes),
    }
    for name, text in texts.items():
        write_atomic(folder.path / name, text.encode(errors="backslashreplace"))
    for kind, picture in pictures(rows).items():
        write_atomic(folder.path / f"figure.{kind}", picture)
    print_lines("", *format_table(cells), "", caption, f"Table and figure: {folder.path}")
