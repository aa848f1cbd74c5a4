"""These answers say which columns give the answer away, and what adapting to a site found."""

from markupsafe import Markup

from fedgen_app.audit.advice import describe_finding, describe_fit, undecided
from fedgen_app.audit.reasons import LEAK
from fedgen_app.common.formatting import format_score, metric_name, pluralize
from fedgen_app.config.notes import settling_lines
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import StoredRun

QUESTION = "Does a column give the answer away?"
ADAPTED_QUESTION = "How was the model adapted to this site?"
NEW_LINE = Markup("<br>")


def without_leaks_note(run: StoredRun) -> Content:
    """Give the headline's second score, of the same kind as its first."""
    if not (without := run.summary["without_leaks"]):
        return None
    metric, score = run.headline_name, without[f"test_{run.headline_name}"]
    if not run.has_unseen and run.summary["expected_at_new_site"]:
        expected = without["expected_at_new_site"] or {"metric": metric, "score": score}
        metric, score = expected["metric"], expected["score"]
    gives = "gives" if len(without["features"]) == 1 else "give"
    return html.p(
        html.strong(format_score(metric, score), "big"),
        (f" {metric_name(metric)} without ", html.names(without["features"])),
        f", which {gives} the answer away. All other figures are of the full model.",
    )


def leaks_answer(run: StoredRun) -> Content:
    leaks = {name: entry for name, entry in run.audited.items() if entry["verdict"] == LEAK}
    trusted = [name for name, entry in leaks.items() if entry["named_in"] == "trust"]
    names = undecided(leaks, LEAK)
    if not (names or trusted):
        return None
    trust, drop = settling_lines(run.settings, names)
    fallback = "Until then, rows that lack a value get the model without, with a note."
    if not (without := run.summary["without_leaks"]):
        fallback = "No model was trained without, so predictions need a value."
    elif not without["beats_baseline"]:
        fallback = "The other columns do no better than the baseline, so rows must have a value."
    return html.answer(
        QUESTION,
        html.bullets([(html.name(name), ": ", leaks[name]["evidence"][1]) for name in names]),
        names
        and [
            html.p("The data cannot show when a column is filled in. Add one line and run again."),
            html.p("If it is known only after the outcome:", NEW_LINE, html.code(drop)),
            html.p("If it is known when you predict:", NEW_LINE, html.code(trust)),
            html.aside(fallback),
        ],
        trusted and html.p("Known in time, by fedgen.trust: ", html.names(trusted), "."),
    )


def adaptation_answer(run: StoredRun) -> Content:
    if not (adaptation := run.summary.get("adaptation")):
        return None
    found, fit = adaptation["features"].items(), adaptation["labels"]
    return html.answer(
        ADAPTED_QUESTION,
        html.p(
            f"From {pluralize(adaptation['rows'], run.noun)}{'' if fit else ' without labels'}."
        ),
        html.bullets([(html.name(name), " ", describe_finding(each)) for name, each in found]),
        fit and html.p(describe_fit(fit, run.noun)),
        None if found or fit else html.p("No feature was in doubt, so the model is unchanged."),
        html.p(
            html.strong("All else on this page is of the model as shipped. "),
            (
                "On other labelled rows of the site, ",
                html.code("fedgen evaluate"),
                " scores the adapted one.",
            ),
        ),
    )
