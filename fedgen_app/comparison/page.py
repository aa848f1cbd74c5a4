"""A comparison's report gives the answers, all strategies side by side, and one run in detail."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from urllib.parse import quote

from fedgen_app.common.errors import wrap_errors
from fedgen_app.common.formatting import pluralize
from fedgen_app.comparison import answers, ranking, table
from fedgen_app.comparison.folder import ComparisonFolder
from fedgen_app.comparison.plan import HELD_OUT, swept_values
from fedgen_app.comparison.results import Results
from fedgen_app.report import features, html, notices, personal, run_page, training
from fedgen_app.report.html import Content
from fedgen_app.report.plots import MAX_CURVES, Curve, plot_rounds
from fedgen_app.report.row_plots import Estimate, axis_for, plot_intervals, plot_sites
from fedgen_app.report.stored import StoredRun
from fedgen_app.report.tasks import TASK_REPORTS, task_report
from fedgen_app.results.folder import write_atomic

ROWS_SHOWN, STRATEGIES_SHOWN = 40, 20
GLOSSARY = {
    "Strategy": "A way to train. fedavg is plain averaging, and fedgen adds the audit and masks.",
    "Seed": "It fixes a run's random draws. Several seeds show how much of a result is noise.",
}


def write_reports(folder: ComparisonFolder, overwrite: bool) -> None:
    """Write the comparison's report, and those of the runs that it links to."""
    results = Results([(trial, StoredRun(run)) for trial, run in folder.planned_runs()])
    for _, run in results.finished:
        if overwrite or not run.folder.report.exists():
            run_page.write_report(run.folder)
    with wrap_errors(run_page.UNREADABLE.format(folder.path)):
        page = _page(results, folder.path.name)
    write_atomic(folder.report, page)


def _page(results: Results, name: str) -> bytes:
    task, metric = TASK_REPORTS[results.rows[0].task], results.rows[0].metric.title
    summary = [
        ranking.best_answer(results),
        answers.masked_answer(results),
        answers.unverified_answer(results),
        answers.sites_answer(results),
    ]
    actions = [
        answers.unverified_action(results),
        notices.warnings_action(results.runs_of(results.leader)[0][1]) if results.leader else None,
        answers.failures_action(results),
    ]
    sections = {
        f"{metric} by strategy": _scores_section(results, metric),
        "Features": _from_one_run(results, features.evidence_section),
        "Masks": _from_one_run(results, features.masks_figure),
        "Learning curves": _curves_section(results, metric),
        "Sites": _sites_section(results, metric),
        task.section_title: _from_one_run(results, lambda run: task_report(run).section()),
        personal.HEADING: _from_one_run(results, _personal_section),
        "Who took part": _from_one_run(results, training.participation_section),
        "Notes on the data": _from_one_run(results, notices.notices_section),
        "Every run": _runs_section(results, metric),
        "Glossary": run_page.glossary(task.glossary | GLOSSARY),
    }
    trials = [trial for trial, _ in results.planned]
    strategies = html.names(list(dict.fromkeys(t.strategy for t in trials)), STRATEGIES_SHOWN)
    seeds = pluralize(len({trial.settings.seed for trial in trials}), "seed")
    title = f"Strategies compared for {run_page.describe_goal(trials[0].settings)}"
    subtitle = ["Comparison ", html.name(name), ": ", strategies, f", with {seeds}."]
    return html.page(title, subtitle, summary, actions, sections, printed=next(iter(sections)))


def _scores_section(results: Results, metric: str) -> Iterator[Content]:
    rows = results.rows
    estimates = [
        _seed_range(ranking.label(r.strategy, r.case), r.scores, r.score_name)
        for r in results.scored
    ]
    if estimates:
        note = "A dot is the mean over seeds. Its bar joins the lowest and highest."
        if HELD_OUT in rows[0].case:
            note += " Each training site was left out in turn."
        plot = plot_intervals(estimates, axis_for(estimates, metric))
        yield html.figure(f"{metric} {table.describe_scope(rows)}", plot, html.aside(note))
    headers, *cells = table.as_cells(rows)
    whole = html.table(headers, (list(map(html.name, line)) for line in cells), "whole")
    yield whole if len(cells) <= ROWS_SHOWN else html.details("The whole table", whole)
    yield html.aside(table.caption(rows))


def _seed_range(label: Content, scores: Sequence[float], key: str, css: str = "") -> Estimate:
    return Estimate(label, fmean(scores), min(scores), max(scores), css, key)


def _from_one_run(results: Results, section: Callable[[StoredRun], Content]) -> Content:
    """Show a section of the leader's first run or, if it is empty, of another strategy's."""
    for trial, run in (results.runs_of(row)[0] for row in results.best_case):
        if content := html.render(section(run)):
            return html.aside("From one run: ", _link(trial.title, run), "."), content
    return None


def _personal_section(run: StoredRun) -> Content:
    return personal.personal_part(run), personal.personal_section(run)


def _curves_section(results: Results, metric: str) -> Content:
    def mean_curve(row: table.Row, part: str) -> Curve:
        by_round = defaultdict(list)
        for _, run in results.runs_of(row):
            # A fresh StoredRun keeps every run's rounds from staying in memory.
            for number, value in StoredRun(run.folder).curve(part, row.score_name):
                by_round[number].append(value)
        return html.name(row.strategy), [(n, fmean(by_round[n])) for n in sorted(by_round)]

    figures = []
    for part, title in {"validation": "At the training sites", "test": "On test data"}.items():
        curves = [mean_curve(row, part) for row in results.best_case[:MAX_CURVES]]
        if plot := plot_rounds(curves, metric, results.rows[0].metric):
            figures.append(html.figure(title, plot))
    note = html.p(
        ("Means over seeds", _describe_best_case(results), ". The training sites reward "),
        "shortcuts, so the best curve there may be the worst model at a new site.",
    )
    return figures and [note, html.cards(figures)]


def _sites_section(results: Results, metric: str) -> Content:
    labels = {"unseen": "Unseen site", "": "Training site"}
    estimates = [
        [
            _seed_range(html.name(site.name), seeds, row.score_name, site.css)
            for site, seeds in results.sites_of(row)
        ]
        for row in results.best_case
    ]
    axis = axis_for((each for own in estimates for each in own), metric)
    figures = [
        html.figure(html.name(row.strategy), plot_sites(own, axis, ("Overall", row.score), labels))
        for row, own in zip(results.best_case, estimates, strict=True)
        if own
    ]
    bars = ", with a bar from its lowest to highest."
    note = html.p("Each site's mean over seeds", _describe_best_case(results), bars)
    return figures and [note, html.cards(figures)]


def _describe_best_case(results: Results) -> Content:
    case = swept_values(results.leader.case) if results.leader else {}
    return [(", at ", html.name(f"{key} {value}")) for key, value in case.items()]


def _runs_section(results: Results, metric: str) -> Content:
    rows = [
        [_link(trial.title, run), run.metric.format(run.test_score)]
        for trial, run in results.finished
    ]
    whole = html.table(["Run, with a link to its own report", metric], rows)
    return rows and html.details(pluralize(len(rows), "run"), whole)


def _link(title: str, run: StoredRun) -> Content:
    return html.tag("a", html.name(title), href=f"runs/{quote(run.folder.path.name)}/report.html")
