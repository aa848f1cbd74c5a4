"""A comparison's report: the answers, every strategy side by side, and one run close up."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from urllib.parse import quote

from fedgen_app.common.errors import wrap_errors
from fedgen_app.common.formatting import pluralize
from fedgen_app.comparison import answers, ranking, table
from fedgen_app.comparison.findings import Findings
from fedgen_app.comparison.folder import ComparisonFolder
from fedgen_app.comparison.plan import HELD_OUT
from fedgen_app.comparison.standings import accuracy_of, overall, swept
from fedgen_app.report import classes, features, markup, notes, personal, training
from fedgen_app.report.markup import Content, aside, cards, figure, folded, named, paragraph, tag
from fedgen_app.report.plots import MOST_CURVES, Point, over_rounds
from fedgen_app.report.rows import Estimate, by_site, ranges, scale_for
from fedgen_app.report.run_page import UNREADABLE, glossary, task_of, write_report
from fedgen_app.report.stored import StoredRun
from fedgen_app.results.folder import write_atomic

LINES_SHOWN = 40
WORDS = {
    "Strategy": "A way to train. fedavg is plain averaging, and fedgen adds the audit and masks.",
    "Seed": "What settles a run's random draws. Several show how much of a result is luck.",
}


def write_reports(folder: ComparisonFolder, anew: bool) -> None:
    """The comparison's own, and those of the runs that it links to."""
    findings = Findings([(trial, StoredRun(run)) for trial, run in folder.planned_runs()])
    for _, run in findings.finished:
        if anew or not run.folder.report.exists():
            write_report(run.folder)
    with wrap_errors(UNREADABLE.format(folder.path)):
        html = _page(findings, folder.path.name)
    write_atomic(folder.report, html)


def _page(findings: Findings, name: str) -> bytes:
    plain = [
        ranking.best_answer(findings),
        answers.masked_answer(findings),
        answers.unverified_answer(findings),
        answers.sites_answer(findings),
        notes.notes_answer(findings.runs_of(findings.leader)[0][1]) if findings.leader else None,
        answers.failures_answer(findings),
    ]
    sections = {
        "Accuracy": _accuracy(findings.rows),
        "Features": _close_up(findings, features.evidence_section),
        "Masks": _close_up(findings, features.masks_figure),
        "Learning curves": _curves(findings),
        "Sites": _sites(findings),
        "Classes": _close_up(findings, classes.classes_section),
        "Personal models": _close_up(findings, personal.personal_section),
        "Who took part": _close_up(findings, training.attendance_section),
        "Notes on the data": _close_up(findings, notes.notes_section),
        "Every run": _runs(findings),
        "Words used here": glossary(WORDS),
    }
    trials = [trial for trial, _ in findings.planned]
    strategies = list(dict.fromkeys(trial.strategy for trial in trials))
    seeds = pluralize(len({trial.settings.seed for trial in trials}), "seed")
    lead = ["Comparison ", named(name), ": ", markup.listed(strategies, 20), f", with {seeds}."]
    return markup.page(
        f"Strategies compared for {task_of(trials[0].settings)}", lead, plain, sections
    )


def _accuracy(rows: Sequence[table.Row]) -> Content:
    estimates = [
        _of_seeds(ranking.label_of(row.strategy, row.case), row.figures["accuracy"])
        for row in overall(rows)
        if row.figures["accuracy"]
    ]
    heads, *cells = table.as_cells(rows)
    whole = markup.table(heads, ([named(cell) for cell in line] for line in cells), "whole")
    in_turn = " Each training site was left out in turn." * (HELD_OUT in rows[0].case)
    return [
        figure(
            f"Accuracy {table.tested_on(rows)}",
            ranges(estimates, scale_for(estimates, "Accuracy")),
            aside(f"A dot is the mean over seeds. Its bar joins the lowest and highest.{in_turn}"),
        )
        if estimates
        else None,
        whole if len(cells) <= LINES_SHOWN else folded("The whole table", whole),
        aside(table.caption(rows)),
    ]


def _of_seeds(label: Content, scores: Sequence[float], kind: str = "") -> Estimate:
    return Estimate(label, fmean(scores), min(scores), max(scores), kind)


def _close_up(findings: Findings, draw: Callable[[StoredRun], Content]) -> Content:
    """Of the leader's first run, or of the first other one that has such a thing to show."""
    firsts = [findings.runs_of(row)[0] for row in findings.field]
    for trial, run in firsts:
        if drawn := markup.joined(draw(run)):
            return aside("From one run: ", _link(trial.title, run), "."), drawn
    return None


def _curves(findings: Findings) -> Content:
    def mean_curve(row: table.Row, part: str) -> list[Point]:
        by_round = defaultdict(list)
        for _, run in findings.runs_of(row):
            for number, value in StoredRun(run.folder).curve(part, "accuracy"):
                by_round[number].append(value)
        return [(number, fmean(values)) for number, values in sorted(by_round.items())]

    shown = findings.field[:MOST_CURVES]
    plots = {
        title: over_rounds(
            [(named(row.strategy), mean_curve(row, part)) for row in shown], "Accuracy", shares=True
        )
        for title, part in {"At the training sites": "validation", "On test data": "test"}.items()
    }
    if not any(plots.values()):
        return None
    return [
        paragraph(
            ("Means over seeds", _at(findings), ". "),
            "The training sites reward shortcuts, so the highest curve there may be the worst ",
            "model at a new site.",
        ),
        cards(figure(title, plot) for title, plot in plots.items() if plot),
    ]


def _sites(findings: Findings) -> Content:
    kinds = {"unseen": "Unseen site", "": "Training site"}
    estimates = {
        row.strategy: [
            _of_seeds(named(site.name), scores, "unseen" * site.unseen)
            for site, scores in findings.sites_of(row)
        ]
        for row in findings.field
    }
    axis = scale_for((each for own in estimates.values() for each in own), "Accuracy")
    drawn = [
        figure(named(row.strategy), by_site(own, axis, ("Its score", accuracy_of(row)), kinds))
        for row in findings.field
        if (own := estimates[row.strategy])
    ]
    about = "Each site's mean over seeds", _at(findings), ", with a bar from its lowest to highest."
    return drawn and [paragraph(about), cards(drawn)]


def _at(findings: Findings) -> Content:
    case = swept(findings.leader.case) if findings.leader else {}
    return [(", at ", named(f"{key} {value}")) for key, value in case.items()]


def _runs(findings: Findings) -> Content:
    lines = [
        [_link(trial.title, run), markup.percent(run.summary["test_accuracy"])]
        for trial, run in findings.finished
    ]
    whole = markup.table(["Run, with a link to its own report", "Accuracy"], lines)
    return lines and folded(pluralize(len(lines), "run"), whole)


def _link(title: str, run: StoredRun) -> Content:
    return tag("a", named(title), href=f"runs/{quote(run.folder.path.name)}/report.html")
