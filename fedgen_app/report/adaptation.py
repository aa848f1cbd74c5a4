"""These parts of a report say how a model was adapted to a new site."""

from collections.abc import Iterator

from fedgen_app.audit.advice import describe_finding, describe_fit
from fedgen_app.common.formatting import pluralize
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import StoredRun

HEADING = "How it was adapted"


def adaptation_note(run: StoredRun) -> Content:
    return run.summary.get("adaptation") and (
        (" This model was ", html.link("adapted to one site", HEADING), ". "),
        html.strong("All else on this page is of the model as shipped."),
    )


def adaptation_section(run: StoredRun) -> Iterator[Content]:
    if not (adaptation := run.summary.get("adaptation")):
        return
    found, fit = adaptation["features"].items(), adaptation["labels"]
    rows = pluralize(adaptation["rows"], run.noun)
    yield html.p(f"From {rows}{'' if fit else ' without labels'}.")
    yield html.bullets([(html.name(name), " ", describe_finding(each)) for name, each in found])
    yield fit and html.p(describe_fit(fit, run.noun))
    if not (found or fit):
        yield html.p("No feature was in doubt, so the model is unchanged.")
    command = html.code("fedgen evaluate")
    yield html.p("On other labelled rows of the site, ", command, " scores the adapted model.")
