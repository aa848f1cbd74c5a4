"""This answer says which columns need the user's decision, and the actions give its lines."""

from collections.abc import Iterator

from fedgen_app.audit.advice import ADAPT_COMMAND, undecided
from fedgen_app.audit.reasons import LEAK, UNVERIFIED
from fedgen_app.common.formatting import pluralize
from fedgen_app.config.notes import settling_lines
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.report import html, notices, verdicts
from fedgen_app.report.html import Content
from fedgen_app.report.stored import StoredRun

QUESTION, HEADING = "Which columns need my decision?", "Features"
NAMES_SHOWN = 3


def columns_answer(run: StoredRun) -> Content:
    masked = run.summary["suppressed"]
    hidden = masked and html.p("Masked from the model: ", html.names(masked, NAMES_SHOWN), ".")
    if not run.audited:
        why = "Differential privacy rules out the audit" if run.is_private else "There was no audit"
        lead = html.lead("Not checked.", f" {why}, so the model may rely on any shortcut or leak.")
        return html.answer(QUESTION, lead, hidden, tone=html.WARN, more=html.ACTIONS)
    leaks = undecided(run.audited, LEAK)
    doubts = {
        "May give the answer away: ": leaks,
        "May not hold at a new site: ": undecided(run.audited, UNVERIFIED),
        "Looks different at some site: ": notices.warned_columns(run),
    }
    if not (count := len({name for names in doubts.values() for name in names})):
        features = pluralize(len(run.audited), "feature")
        others = "other " if masked or any(e["named_in"] for e in run.audited.values()) else ""
        lead = html.lead(
            "None.", f" Among {features}, the audit found no {others}shortcut or leak."
        )
        limit = html.aside(verdicts.AUDIT_LIMITATION)
        return html.answer(QUESTION, lead, hidden, limit, tone=html.GOOD, more=HEADING)
    return html.answer(
        QUESTION,
        html.lead(pluralize(count, "column"), " that the model uses."),
        (
            html.p(why, html.names(names, NAMES_SHOWN), ".")
            for why, names in doubts.items()
            if names
        ),
        hidden,
        tone=html.BAD if leaks else html.WARN,
        more=html.ACTIONS,
    )


def column_actions(run: StoredRun) -> Iterator[Content]:
    if not run.audited:
        yield _audit_action(run)
    if leaks := undecided(run.audited, LEAK):
        yield _leak_action(run, leaks)
    if names := undecided(run.audited, UNVERIFIED):
        reasons = verdicts.explain({n: run.audited[n] for n in names}, verdicts.why_unverified)
        yield unverified_action(run, names, html.bullets(reasons))


def unverified_action(run: StoredRun, names: list[str], reasons: Content) -> Content:
    trust, drop = settling_lines(run.settings, names)
    them = "these" if len(names) > 1 else "it"
    return html.action(
        f"{pluralize(len(names), 'column')} {'are' if len(names) > 1 else 'is'} unverified",
        f"The model uses {them}. Ask how {'each' if len(names) > 1 else 'it'} is recorded.",
        {
            "If it will mean the same at a new site:": trust,
            "If it may not:": drop,
            "Or let a new site settle it, without labels:": ADAPT_COMMAND,
        },
        reasons,
    )


def _leak_action(run: StoredRun, names: list[str]) -> Content:
    trust, drop = settling_lines(run.settings, names)
    fallback = "Until then, rows that lack a value get the model without, with a note."
    if not (without := run.summary["without_leaks"]):
        fallback = "No model was trained without, so predictions need a value."
    elif not without["beats_baseline"]:
        fallback = "The other columns do no better than the baseline, so rows must have a value."
    return html.action(
        f"{pluralize(len(names), 'column')} may give the answer away",
        f"The data cannot show when a column is filled in. {fallback}",
        {"If it is known only after the outcome:": drop, "If it is known when you predict:": trust},
        html.bullets([(html.name(n), ": ", run.audited[n]["evidence"][1]) for n in names]),
    )


def _audit_action(run: StoredRun) -> Content:
    settings = run.settings
    if run.is_private:
        key = "fedgen.drop" if settings.strategy == "fedgen" else "data.ignore"
        listed = settings.fedgen.drop if settings.strategy == "fedgen" else settings.data.ignore
        lines = {
            "To do without a column that you doubt:": f"{key}: {format_inline([*listed, 'COLUMN'])}"
        }
    else:
        has_files = not (run.has_real_nodes and settings.global_strategy)
        lines = {"To see the evidence:": "fedgen audit config.yaml"} if has_files else {}
        if settings.global_strategy == "fedgen":
            lines["To mask by that evidence:"] = "fedgen.guard: true"
        elif settings.global_strategy:
            is_base = settings.global_strategy != settings.strategy
            key = f"{settings.strategy}.base" if is_base else "strategy"
            lines["To mask the shortcuts:"] = f"{key}: fedgen"
    return html.action("No column was audited", "A shortcut or a leak would go unnoticed.", lines)
