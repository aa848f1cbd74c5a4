"""Which features were masked and why, and which remain unverified, in plain words."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from markupsafe import Markup

from fedgen_app.audit.verdicts import SHORTCUT, UNVERIFIED, Reason
from fedgen_app.common.formatting import pluralize
from fedgen_app.report.markup import (
    NAMES_SHOWN,
    Content,
    answer,
    aside,
    bullets,
    code,
    listed,
    named,
    paragraph,
    tag,
)
from fedgen_app.report.rows import MOST_ROWS
from fedgen_app.report.stored import Record, StoredRun

MASKED, DOUBTED = "Which features were masked, and why?", "Which features remain unverified?"
WHY: dict[str, str] = {
    Reason.SITES_DISAGREE: "predicts the label well, but not equally well at every site",
    Reason.DRIFTS: "predicts the label well, but how well changes over time",
    Reason.SITE_MARKER: "only tells which site the data came from",
    Reason.NEAR_COPY: "nearly repeats a feature that is a shortcut",
    Reason.NO_EVIDENCE: (
        "predicts the label well and is unrelated to the other features, as both a true cause and "
        "a leak can be"
    ),
    Reason.INDISPENSABLE: "looks like a shortcut, but too little else predicts the label",
    Reason.TOO_FEW_ROWS: "has too little data to judge it by",
}
BY_THE_PAPER = (
    "No audit backs this. Without the guard, masks close on whatever the model leans on most, "
    "shortcut or not, and on what fedgen.drop names."
)
UNNOTICED = "A shortcut that moves with the real features passes the audit unnoticed."
TO_DECIDE = [
    "Ask how each is recorded. If it will mean the same at a new site, name it in ",
    code("fedgen.trust"),
    ". If not, name it in ",
    code("fedgen.drop"),
    " and run again.",
]
TO_AUDIT = ["For the evidence, run this in the report's folder: ", code("fedgen audit config.yaml")]


def why_masked(entry: Record) -> str:
    if entry["named_in"] == "drop":
        return "is named in fedgen.drop"
    if entry["verdict"] == UNVERIFIED:
        return "is unverified, and fedgen.unverified asks to mask those"
    return WHY[entry["reason"]]


def made_up(names: list[str]) -> Content:
    return names and aside(
        "Made up for this experiment, not in the real data: ", listed(names), "."
    )


def drop_ignored(run: StoredRun) -> Content:
    names = [] if run.summary["gates"] else list(run.settings.fedgen.drop)
    return names and [
        (" That includes ", listed(names), ", since fedgen.drop needs masks. "),
        ("To keep a column from every strategy, use ", code("data.ignore"), "."),
    ]


def masked_answer(run: StoredRun) -> Markup:
    masked, gates, audited = run.summary["suppressed"], run.summary["gates"], run.audited
    injected = made_up(run.summary["injected"])
    if not gates:
        strategy = run.settings.global_strategy or run.settings.strategy
        none = ["None. ", named(strategy), " has no masks, so the model may lean on any shortcut."]
        return answer(MASKED, paragraph(none, drop_ignored(run)), injected)
    count = f"{len(masked):,} of {pluralize(len(gates), 'feature')}, which the model cannot see."
    if not audited:
        said = [count, " Masked: ", listed(masked), "."] if masked else "None."
        return answer(MASKED, paragraph(said), paragraph(BY_THE_PAPER), injected)
    entries = {name: each for name, each in audited.items() if each["masked"]}
    shortcuts = {name: each for name, each in audited.items() if each["verdict"] == SHORTCUT}
    trusted = [name for name, each in shortcuts.items() if not each["masked"]]
    found = [name for name in shortcuts if name in entries]
    subject: Content = "A feature like that is"
    if len(found) < len(entries):
        subject = "Each of " * (len(found) > 1), listed(found), " is"
    none_found = (
        f"None. The audit found no clear shortcut among {pluralize(len(gates), 'feature')}."
    )
    return answer(
        MASKED,
        paragraph(count if masked else "None." if trusted else none_found),
        bullets(_explained(entries, why_masked)),
        found and paragraph(subject, " a shortcut: it is likely to mislead at a new site."),
        trusted and paragraph("Shortcuts that fedgen.trust keeps in use: ", listed(trusted), "."),
        injected,
    )


def unverified_answer(run: StoredRun) -> Markup:
    if not run.audited:
        return answer(DOUBTED, paragraph("All of them: this run had no audit."), aside(TO_AUDIT))
    doubted = {name: each for name, each in run.audited.items() if each["verdict"] == UNVERIFIED}
    in_use = {name: each for name, each in doubted.items() if not each["masked"]}
    trusted = [name for name, each in in_use.items() if each["named_in"]]
    undecided = {name: each for name, each in in_use.items() if not each["named_in"]}
    closed = [name for name in doubted if name not in in_use]
    lead = (
        f"For {pluralize(len(doubted), 'feature')}, the data cannot tell what will happen at a new "
        "site."
    )
    return answer(
        DOUBTED,
        paragraph(lead if doubted else "None."),
        bullets(_explained(undecided, lambda entry: WHY[entry["reason"]])),
        undecided
        and paragraph(
            tag(
                "strong", "The model uses these. " if len(undecided) > 1 else "The model uses it. "
            ),
            TO_DECIDE,
        ),
        trusted and paragraph("In use, by fedgen.trust: ", listed(trusted), "."),
        closed and paragraph("Masked, and so harmless: ", listed(closed), "."),
        aside(_blind_spots(run.audited)),
    )


def _explained(entries: dict[str, Record], why: Callable[[Record], str]) -> list[Content]:
    """One by one, or where they are many, by reason."""
    if len(entries) <= NAMES_SHOWN:
        return [(named(name), f" {why(each)}", _range(each), ".") for name, each in entries.items()]
    by_reason = defaultdict(list)
    for name, each in entries.items():
        by_reason[why(each)].append(name)
    return [
        (listed(names), f": {'each' if names[1:] else 'it'} {text}.")
        for text, names in by_reason.items()
    ]


def _range(entry: Record) -> Content:
    """Among many sites the ends are mostly luck."""
    rates = entry["by_site"]
    if entry["reason"] != Reason.SITES_DISAGREE or entry["named_in"] or len(rates) > MOST_ROWS:
        return None
    low, high = (pick(rates, key=rates.__getitem__) for pick in (min, max))
    return [
        (f": alone it is {rates[low]:.0%} right at ", named(low)),
        (f" and {rates[high]:.0%} at ", named(high)),
    ]


def _blind_spots(audited: dict[str, Record]) -> Iterator[Content]:
    reasons = {name: each["reason"] for name, each in audited.items() if not each["masked"]}
    if whole := [name for name in reasons if reasons[name] == Reason.COMPOSITE]:
        yield "The audit does not look inside ", listed(whole), ". "
    if skipped := list(reasons.values()).count(Reason.OUTRANKED):
        yield f"It did not examine {pluralize(skipped, 'weaker feature')} closely. "
    yield UNNOTICED
