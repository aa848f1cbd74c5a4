"""These parts of a report say which features were masked and why, and which remain unverified."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from fedgen_app.audit.advice import describe_tokens
from fedgen_app.audit.reasons import LEAK, SHORTCUT, UNVERIFIED, Reason
from fedgen_app.common.formatting import pluralize
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.row_plots import MAX_ROWS
from fedgen_app.report.stored import Record, StoredRun

MASKED_QUESTION = "Which features were masked, and why?"
UNVERIFIED_QUESTION = "Which features remain unverified?"
REASONS: dict[str, str] = {
    Reason.SITES_DISAGREE: "predicts the label well, but not equally well at every site",
    Reason.DRIFTS: "predicts the label well, but how well changes over time",
    Reason.SITE_MARKER: "only identifies the site that the data came from",
    Reason.NEAR_COPY: "is a near-copy of a shortcut",
    Reason.NO_EVIDENCE: "predicts the label well and is unrelated to the other features, as both "
    "a true cause and a shortcut can be",
    Reason.GIVES_AWAY: "gives the answer away",
    Reason.UNCONFIRMED: "predicts better at some sites or times, but a true cause could do that",
    Reason.SITE_CONSTANT: "is constant within each site, so the model can memorise sites by it",
    Reason.INDISPENSABLE: "looks like a shortcut, but too little else predicts the label",
    Reason.TOO_FEW_ROWS: "has too little data to judge it by",
    Reason.SITE_LEVEL: "predicts the label's level at a site, which so few sites cannot verify",
}
UNAUDITED_NOTE = (
    "No audit backs this. Without the guard, masks close on whatever the model relies on most, "
    "shortcut or not, and on what fedgen.drop names."
)
PRIVATE_NOTE = (
    "The audit compares single sites, which differential privacy leaves too noisy. So only what "
    "fedgen.drop names is masked, and the model may rely on any other shortcut."
)
AUDIT_LIMITATION = "A shortcut that is closely correlated with the real features passes the audit."


def why_masked(entry: Record) -> str:
    if entry["named_in"] == "drop":
        return "is named in fedgen.drop"
    if entry["verdict"] == UNVERIFIED:
        return "is unverified, and fedgen.unverified asks to mask those"
    return REASONS[entry["reason"]]


def why_unverified(entry: Record) -> str:
    return REASONS[entry["reason"]]


def injected_note(names: list[str]) -> Content:
    text = "Injected for this experiment, not in the real data: "
    return names and html.aside(text, html.names(names), ".")


def ignored_drop_note(run: StoredRun) -> Content:
    names = [] if run.summary["gates"] else list(run.settings.fedgen.drop)
    return names and [
        (" That includes ", html.names(names), ", since fedgen.drop needs masks. "),
        ("To keep a column from every strategy, use ", html.code("data.ignore"), "."),
    ]


def describe_group(names: list[str], reason: str) -> Content:
    return html.names(names), f": {'each' if len(names) > 1 else 'it'} {reason}."


def masked_part(run: StoredRun) -> Content:
    return html.part(MASKED_QUESTION, _masked(run), injected_note(run.summary["injected"]))


def _masked(run: StoredRun) -> Content:
    masked, gates = run.summary["suppressed"], run.summary["gates"]
    if not gates:
        strategy = html.name(run.settings.global_strategy or run.settings.strategy)
        risk = " has no masks, so the model may rely on any shortcut."
        return html.p("None. ", strategy, risk, ignored_drop_note(run))
    features = pluralize(len(gates), "feature")
    count = f"{len(masked):,} of {features}, which the model cannot see."
    if not run.audited:
        listing = (count, " Masked: ", html.names(masked), ".") if masked else "None."
        return html.p(listing), html.p(PRIVATE_NOTE if run.is_private else UNAUDITED_NOTE)
    entries = {name: entry for name, entry in run.audited.items() if entry["masked"]}
    shortcuts = [name for name, entry in run.audited.items() if entry["verdict"] == SHORTCUT]
    found = [name for name in shortcuts if name in entries]
    trusted = [name for name in shortcuts if name not in entries]
    subject: Content = "A feature like that"
    if len(found) < len(entries):
        subject = "Each of " if len(found) > 1 else "", html.names(found)
    within = [
        html.p(
            "Masked within ", html.name(name), f": {describe_tokens(e['tokens'], html.NAMES_SHOWN)}"
        )
        for name, e in run.audited.items()
        if e["tokens"]
    ]
    none = "None." if trusted else f"None. The audit found no clear shortcut among {features}."
    return [
        html.p(count if masked else "No whole column." if within else none),
        html.bullets(explain(entries, why_masked)),
        found and html.p(subject, " is a shortcut: it is likely to mislead at a new site."),
        within,
        trusted and html.p("Shortcuts that fedgen.trust keeps in use: ", html.names(trusted), "."),
    ]


def unverified_part(run: StoredRun) -> Content:
    if not run.audited:
        return html.part(UNVERIFIED_QUESTION, html.p("All of them: this run had no audit."))
    entries = {name: e for name, e in run.audited.items() if e["verdict"] == UNVERIFIED}
    masked = [name for name, e in entries.items() if e["masked"]]
    trusted = [name for name, e in entries.items() if e["named_in"] and not e["masked"]]
    undecided = [name for name, e in entries.items() if not (e["named_in"] or e["masked"])]
    features = pluralize(len(entries), "feature")
    lead = f"For {features}, the data cannot tell what will happen at a new site."
    leaks = [n for n, e in run.audited.items() if (e["verdict"], e["named_in"]) == (LEAK, "trust")]
    return html.part(
        UNVERIFIED_QUESTION,
        html.p(lead if entries else "None."),
        undecided
        and html.p(
            "Awaiting ", html.link("your decision", html.ACTIONS), ": ", html.names(undecided), "."
        ),
        trusted and html.p("In use, by fedgen.trust: ", html.names(trusted), "."),
        masked and html.p("Masked, and so harmless: ", html.names(masked), "."),
        leaks and html.p("Known in time, by fedgen.trust: ", html.names(leaks), "."),
        html.aside(_limitations(run.audited)),
    )


def explain(entries: dict[str, Record], why: Callable[[Record], str]) -> list[Content]:
    """Return a line for each feature or, if there are many, for each reason."""
    if len(entries) <= html.NAMES_SHOWN:
        return [(html.name(n), f" {why(e)}", _site_range(e), ".") for n, e in entries.items()]
    by_reason = defaultdict(list)
    for name, entry in entries.items():
        by_reason[why(entry)].append(name)
    return [describe_group(names, reason) for reason, names in by_reason.items()]


def _site_range(entry: Record) -> Content:
    """Name the lowest and highest site, unless there are so many that the extremes are noise."""
    scores = entry["by_site"]
    if entry["reason"] != Reason.SITES_DISAGREE or entry["named_in"] or len(scores) > MAX_ROWS:
        return None
    low, high = min(scores, key=scores.__getitem__), max(scores, key=scores.__getitem__)
    lowest = f": alone it scores {scores[low]:.0%} at ", html.name(low)
    return lowest, f" and {scores[high]:.0%} at ", html.name(high)


def _limitations(audited: dict[str, Record]) -> Iterator[Content]:
    reasons = {name: entry["reason"] for name, entry in audited.items() if not entry["masked"]}
    if composite := [name for name in reasons if reasons[name] == Reason.COMPOSITE]:
        yield "Of ", html.names(composite), ", the audit judges only any words and activities. "
    if skipped := list(reasons.values()).count(Reason.OUTRANKED):
        yield f"It did not examine {pluralize(skipped, 'weaker feature')} closely. "
    yield AUDIT_LIMITATION
