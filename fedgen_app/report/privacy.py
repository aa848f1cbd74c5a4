"""This answer says how the sites' rows were protected, and what that left out of the run."""

from collections.abc import Iterator

from fedgen_app.common.formatting import pluralize
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun

QUESTION = "How were the sites' rows protected?"


def is_private(run: StoredRun) -> bool:
    return bool(run.settings.privacy.epsilon)


def privacy_answer(run: StoredRun) -> Content:
    privacy = run.summary["privacy"]
    if not privacy or not (
        is_private(run) or privacy["secure_aggregation"] or privacy["sitting_out"]
    ):
        return None
    return html.answer(QUESTION, *_paragraphs(run, privacy))


def _paragraphs(run: StoredRun, privacy: Record) -> Iterator[Content]:
    if is_private(run):
        yield html.p(
            html.strong(f"ε = {privacy['epsilon']:.2f}", "big"),
            f" at δ = {privacy['delta']:g}, for each {privacy['unit']}. That differential privacy "
            "covers this report and the model. Every count and score here has noise in it.",
        )
        yield html.p("Left out, since they cannot be had within that:")
        yield html.bullets([each[0].upper() + each[1:] for each in privacy["left_out"]])
    if privacy["secure_aggregation"]:
        fewest = pluralize(min(map(len, privacy["cohorts"])), "site")
        yield html.p(
            "Under secure aggregation, the server read the updates only as sums, over cohorts of "
            f"{fewest} or more, less any that were away."
        )
    if names := list(privacy["sitting_out"]):
        yield html.p("Too small to take part without showing their rows: ", html.names(names), ".")
