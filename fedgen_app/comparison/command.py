"""This module runs one comparison from start to finish."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fedgen_app.audit.reasons import LEAK
from fedgen_app.common import formatting
from fedgen_app.common.errors import FedGenError, resumable
from fedgen_app.common.formatting import list_reasons, pluralize, print_lines
from fedgen_app.comparison import table
from fedgen_app.comparison.folder import ComparisonFolder
from fedgen_app.comparison.page import write_reports
from fedgen_app.comparison.plan import ORACLE, Trial, hold_out
from fedgen_app.comparison.runner import run_all
from fedgen_app.datasets.rows.recent import RecentFiles
from fedgen_app.datasets.sites import Sites
from fedgen_app.engines.preflight import check_before_start, check_code
from fedgen_app.report.run_page import write_and_announce
from fedgen_app.results.folder import RunFolder, write_atomic
from fedgen_app.tasks.registry import TASKS


def compare(trials: Sequence[Trial], out: Path | None, jobs: int, by_site: bool = False) -> None:
    folder, files = ComparisonFolder.at(out), RecentFiles()
    _check(trials, files)
    if by_site:
        trials = _leave_one_site_out(trials, files)
    with resumable(folder.plan), folder.locked():
        folder.write_plan(trials)
        outcomes, failures = run_trials(trials, folder, jobs, files)
        _write_tables(outcomes, folder)
        verdicts = (each for _, run in outcomes if run for each in run["verdicts"].items())
        if leaks := sorted({name for name, verdict in verdicts if verdict == LEAK}):
            names = formatting.join_limited(leaks, 8)
            print_lines(
                f"Gives the answer away: {names}. Add it to data.ignore, unless it is honest."
            )
        write_and_announce(folder.report, lambda: write_reports(folder, overwrite=False))
    if failures:
        count = pluralize(len(failures), "run")
        raise FedGenError(f"The table lacks {count} that failed. {list_reasons(failures)}")


def run_trials(
    trials: Sequence[Trial], folder: ComparisonFolder, jobs: int, files: RecentFiles
) -> tuple[list[table.Outcome], dict[str, str]]:
    """Run the unfinished trials. Return every outcome, and each failure's error by its title."""
    runs = [folder.run_of(trial) for trial in trials]
    todo = {run.path: t for run, t in zip(runs, trials, strict=True) if not run.summary.exists()}
    print_lines(
        f"{pluralize(len(todo), 'run')} to do, of {len(trials):,}. Writing to {folder.path}"
    )
    failures = {}
    finished = run_all({path: trial.settings for path, trial in todo.items()}, jobs, files)
    with closing(finished):
        for number, (path, failure) in enumerate(finished, 1):
            trial, summary = todo[path], _read_summary(RunFolder(path))
            if failure:
                failures[trial.title] = failure
            key = TASKS[summary["task"]].score_name if summary else ""
            score = summary[f"test_{key}"] if summary else None
            result = failure or ("done" if score is None else formatting.format_score(key, score))
            print_lines(f"{number:>{len(str(len(todo)))}}/{len(todo)}  {trial.title}: {result}")
    return list(zip(trials, map(_read_summary, runs), strict=True)), failures


def _check(trials: Sequence[Trial], files: RecentFiles) -> None:
    """Raise at once on any error that would fail every run."""
    for trial in trials:
        check_code(trial.settings)
    settings = trials[0].settings
    with closing(Sites(settings.data, settings.seed, files=files, device=settings.device)) as sites:
        inspection = check_before_start(settings, sites)
        notices = dict.fromkeys(notice for name in sites.names for notice in sites.notices(name))
    formatting.show_notices([*notices, *inspection.notices])
    if ORACLE in {t.strategy for t in trials} and not any(t.settings.data.inject for t in trials):
        print_lines("Note: oracle is FedAvg without data.inject, which no run here uses.")


def _leave_one_site_out(trials: Sequence[Trial], files: RecentFiles) -> list[Trial]:
    by_case: dict[tuple[str, ...], list[Trial]] = {}
    for trial in trials:
        by_case.setdefault(tuple(trial.case.values()), []).append(trial)
    planned = []
    for group in by_case.values():
        settings = group[0].settings
        with closing(Sites(settings.data, settings.seed, files=files)) as sites:
            if len(sites.training) < 2:
                raise FedGenError(
                    "--leave-one-site-out needs two training sites. Give a file for each, or set "
                    "data.client."
                )
            unseen = list(filter(sites.is_held_out, sites.names))
            planned += [hold_out(each, site, unseen) for site in sites.training for each in group]
    return planned


def _read_summary(run: RunFolder) -> table.Summary | None:
    try:
        return run.read_summary() if run.summary.exists() else None
    except (FedGenError, OSError) as error:
        raise FedGenError(f"{error}\nIf you delete that file, it will be made again.") from error


def _write_tables(outcomes: Sequence[table.Outcome], folder: ComparisonFolder) -> None:
    from fedgen_app.comparison.figure import render_figure  # imports matplotlib

    rows = table.make_rows(outcomes)
    cells, caption = table.as_cells(rows), table.caption(rows)
    texts = {
        "table.md": f"{table.as_markdown(cells)}\n{caption}\n",
        "table.csv": table.table_as_csv(rows),
        "runs.csv": table.runs_as_csv(outcomes),
    }
    for name, text in texts.items():
        write_atomic(folder.path / name, text.encode(errors="backslashreplace"))
    for suffix, image in render_figure(rows).items():
        write_atomic(folder.path / f"figure.{suffix}", image)
    print_lines(
        "", *formatting.format_table(cells), "", caption, f"Table and figure: {folder.path}"
    )
