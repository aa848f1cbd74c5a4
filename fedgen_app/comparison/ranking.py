"""A comparison's first answer says which strategy does best, and why that might mislead."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, variance

from fedgen_app.audit.reasons import SHORTCUT
from fedgen_app.comparison.plan import ORACLE, swept_values
from fedgen_app.comparison.results import Results
from fedgen_app.comparison.table import Row
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.sites import ALPHA
from fedgen_app.report.tasks import TASK_REPORTS
from fedgen_app.results.scores import UNSEEN_SITES

QUESTION = "Which does best at sites it never saw?"
SIGNIFICANCE = {
    True: "which is statistically significant across seeds",
    False: "which is not statistically significant across seeds",
    None: "but one seed cannot show whether that is significant",
}


def label(strategy: str, case: Mapping[str, str]) -> Content:
    values = [(", ", html.name(f"{key} {value}")) for key, value in swept_values(case).items()]
    return html.name(strategy), values


def differ_significantly(first: Sequence[float], second: Sequence[float]) -> bool | None:
    """Apply Welch's t-test, or return None if either side has only one seed."""
    from scipy.special import stdtr  # which imports faster than scipy.stats

    if min(len(first), len(second)) < 2:
        return None
    gap = abs(fmean(first) - fmean(second))
    terms = [(variance(sample) / len(sample), len(sample) - 1) for sample in (first, second)]
    if not (gap_variance := sum(term for term, _ in terms)):
        return gap > 0
    degrees_of_freedom = gap_variance**2 / sum(term**2 / df for term, df in terms)
    return bool(2 * stdtr(degrees_of_freedom, -gap / math.sqrt(gap_variance)) < ALPHA)


def best_answer(results: Results) -> Content:
    if not (leader := results.leader):
        return html.answer(QUESTION, html.p("Not measured: no strategy has a score."))
    return html.answer(QUESTION, _paragraphs(results, leader))


def _paragraphs(results: Results, leader: Row) -> Iterator[Content]:
    rankings = results.rankings
    if any(row.scopes != {UNSEEN_SITES} for rows in rankings for row in rows):
        yield html.p(
            html.strong("Not measured: "),
            "some or all of these scores are from sites that took part in training, and a new site",
            (" may do much worse. Give data.test, or add ", html.code("--leave-one-site-out"), "."),
        )
    if len(rankings) > 1:
        yield html.bullets([_describe_ranking(rows) for rows in rankings])
    else:
        yield html.p(_describe_ranking(rankings[0], "big"))
    yield _shortcut_warning(results, leader)
    [ranked] = (rows for rows in rankings if rows[0] is leader)
    yield TASK_REPORTS[leader.task].ranking_note(
        [run for _, run in results.runs_of(leader)],
        [(label(row.strategy, row.case), row.metrics) for row in ranked],
    )
    for row in results.best_case[1:]:
        if row.strategy == ORACLE:
            text = "It is a reference: plain averaging, without the injected shortcuts."
            yield html.p(
                label(row.strategy, row.case), f" gets {row.metric.format(row.score)}. {text}"
            )
    if len(rankings[0]) > 1:
        yield html.aside(
            "The best of several scores is optimistic, so test your choice on new data."
        )


def _describe_ranking(ranked: list[Row], css: str = "") -> Iterator[Content]:
    first = ranked[0]
    yield html.strong(first.metric.format(first.score), css)
    yield f" {first.metric.name}, with ", label(first.strategy, first.case), "."
    if len(ranked) == 1:
        return
    second = ranked[1]
    name = label(second.strategy, {} if second.case == first.case else second.case)
    gap, metric = first.merit - second.merit, first.metric
    if (
        round(100 * gap, 1)
        if metric.in_percent
        else metric.format(first.score) != metric.format(second.score)
    ):
        lead = f"{100 * gap:.1f} points" if metric.in_percent else metric.format(gap)
        significance = SIGNIFICANCE[differ_significantly(first.scores, second.scores)]
        yield " That leads ", name, f" by {lead}, {significance}."
    else:
        yield " ", name, " does as well."


def _shortcut_warning(results: Results, leader: Row) -> Content:
    """Warn if the leader can use a shortcut, which a held-out training site tends to share."""
    _, own = results.runs_of(leader)[0]
    shortcuts = dict.fromkeys(
        name
        for row in results.best_case
        for _, run in results.runs_of(row)
        for name, verdict in run.summary["verdicts"].items()
        if verdict == SHORTCUT and name in run.summary["suppressed"]
    )
    names = [name for name in shortcuts if name in own.summary["features"]]
    if own.summary["gates"] or not names:
        return None
    return html.p(
        html.strong("That lead may not last. "),
        (html.name(leader.strategy), " is free to use ", html.names(names), ", which the audit "),
        "found unreliable. A shortcut that still helps at the sites tested can fail at the next.",
    )
