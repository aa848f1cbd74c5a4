"""This part of a report lists a linear model's odds ratios, hazard ratios or coefficients."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from fedgen_app.common.metrics import format_quantity
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.tasks.registry import TASKS

TERMS_SHOWN = 80
ERRORS = {
    "model": "The 95% intervals are Wald's, and assume independent rows.",
    "sandwich": "The 95% intervals use robust standard errors, which allow for weights, for "
    "unequal variances, and for rows of one group or period.",
    None: "There are too many inputs for intervals.",
}


class Effect(NamedTuple):
    name: str
    meaning: str
    intercept: str = "Intercept"

    @property
    def heading(self) -> str:
        return f"{self.name}s"


EFFECTS = {
    "odds_ratio": Effect(
        "Odds ratio", "An odds ratio says how a feature multiplies the odds", "Baseline odds"
    ),
    "hazard_ratio": Effect(
        "Hazard ratio", "A hazard ratio says how a feature multiplies the hazard"
    ),
    "coefficient": Effect(
        "Coefficient", "A coefficient says what a feature adds to the prediction"
    ),
}


def effect_of(run: StoredRun) -> Effect:
    return EFFECTS[TASKS[run.summary["task"]].effect_name]


def coefficients_section(run: StoredRun) -> Iterator[Content]:
    if not (table := run.summary["coefficients"]):
        return
    terms, key, effect = table["terms"], TASKS[run.summary["task"]].effect_name, effect_of(run)
    yield html.p(
        f"{effect.meaning}, with all others held fixed. ",
        f"These were fitted to the training {run.noun}s. {ERRORS[table['standard_errors']]} ",
        "model.penalty has shrunk them." if run.settings.model.penalty else None,
    )
    compared = {each["class"] for each in terms}
    base = next((name for name in run.summary.get("classes", ()) if name not in compared), None)
    headers = ["Feature", "Comparison", effect.name, "95% interval", "Coefficient"]
    headers = list(dict.fromkeys(headers))
    for number, (name, group) in enumerate(groupby(terms, key=lambda each: each["class"])):
        rows = [_row(term, key)[: len(headers)] for term in group]
        title: Content = name and f"At horizon {name}"
        if base is not None:
            title = "The odds of ", html.name(name), " against ", html.name(base)
        more = rows[TERMS_SHOWN:] and html.details("More", html.table(headers, rows[TERMS_SHOWN:]))
        listing = html.table(headers, rows[:TERMS_SHOWN]), more
        yield html.details(title, listing) if number else (title and html.p(title, ":"), listing)
    if table["standard_errors"] and any(each["low"] is None for each in terms):
        yield html.aside(
            "A term without an interval cannot be estimated: it repeats other features, or all ",
            "its rows have one outcome. Leave it out, or set model.penalty.",
        )
    if unlisted := table["unlisted"]:
        yield html.aside("In the model, but without a unit to list: ", html.names(unlisted), ".")


def _row(term: Record, key: str) -> list[Content]:
    level = term["level"]
    compared = None if level is None else (html.name(level) if level else "empty", " ")
    limits = (format_quantity(term[each]) for each in ("low", "high"))
    interval = "-" if term["low"] is None else " to ".join(limits)
    feature = EFFECTS[key].intercept if term["feature"] is None else html.name(term["feature"])
    numbers = format_quantity(term[key]), interval, format_quantity(term["coefficient"])
    return [feature, (compared, term["meaning"]), *numbers]
