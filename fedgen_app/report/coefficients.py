"""This part of a report lists a linear model's odds ratios."""

from collections.abc import Iterator
from itertools import groupby

from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun

TERMS_SHOWN = 80
ERRORS = {
    "model": "The 95% intervals are Wald's, and assume independent rows.",
    "sandwich": "The 95% intervals use robust standard errors, which allow for class weights and "
    "for rows of one group or period.",
    None: "There are too many inputs for intervals.",
}


def coefficients_section(run: StoredRun) -> Iterator[Content]:
    if not (table := run.summary["coefficients"]):
        return
    terms, classes = table["terms"], run.summary["classes"]
    yield html.p(
        "An odds ratio says how a feature multiplies the odds, with all others held fixed. ",
        f"These were fitted to the training {run.noun}s. {ERRORS[table['standard_errors']]} ",
        "model.penalty has shrunk them towards 1." if run.settings.model.penalty else None,
    )
    compared = {each["class"] for each in terms}
    base = next(name for name in classes if name not in compared) if terms else ""
    headers = ["Feature", "Comparison", "Odds ratio", "95% interval", "Coefficient"]
    for number, (name, group) in enumerate(groupby(terms, key=lambda each: each["class"])):
        rows = list(map(_row, group))
        title = "The odds of ", html.name(name), " against ", html.name(base)
        more = rows[TERMS_SHOWN:] and html.details("More", html.table(headers, rows[TERMS_SHOWN:]))
        listing = html.table(headers, rows[:TERMS_SHOWN]), more
        yield html.details(title, listing) if number else (html.p(title, ":"), listing)
    if table["standard_errors"] and any(each["low"] is None for each in terms):
        yield html.aside(
            "A term without an interval cannot be estimated: it repeats other features, or all ",
            "its rows have one outcome. Leave it out, or set model.penalty.",
        )
    if unlisted := table["unlisted"]:
        yield html.aside("In the model, but without a unit to list: ", html.names(unlisted), ".")


def _row(term: Record) -> list[Content]:
    level = term["level"]
    compared = None if level is None else (html.name(level) if level else "empty", " ")
    interval = "-" if term["low"] is None else f"{term['low']:.4g} to {term['high']:.4g}"
    feature = "Baseline odds" if term["feature"] is None else html.name(term["feature"])
    numbers = f"{term['odds_ratio']:.4g}", interval, f"{term['coefficient']:.4g}"
    return [feature, (compared, term["meaning"]), *numbers]
