"""A comparison's plain answers on features, sites and failed runs."""

from collections import Counter, defaultdict
from collections.abc import Callable

from markupsafe import Markup

from fedgen_app.audit.verdicts import UNVERIFIED
from fedgen_app.common.formatting import pluralize
from fedgen_app.comparison.findings import Findings
from fedgen_app.comparison.plan import ORACLE
from fedgen_app.comparison.ranking import label_of
from fedgen_app.report import sites, verdicts
from fedgen_app.report.markup import (
    Content,
    answer,
    aside,
    bullets,
    code,
    listed,
    named,
    paragraph,
    percent,
)
from fedgen_app.report.stored import Record, StoredRun


def masked_answer(findings: Findings) -> Markup:
    def masked(run: StoredRun) -> dict[str, str]:
        audited = run.audited
        by_rule = "was masked with no audit to say why"
        return {
            name: verdicts.why_masked(audited[name]) if audited else by_rule
            for name in run.summary["suppressed"]
        }

    lines = _across_runs(findings, masked)
    with_masks = {trial.strategy: bool(run.summary["gates"]) for trial, run in findings.finished}
    without = [name for name, has in with_masks.items() if not has and name != ORACLE]
    unmasked = (run for trial, run in findings.finished if trial.strategy in without)
    ignored = next(map(verdicts.drop_ignored, unmasked), None)
    injected = {name: 0 for _, run in findings.finished for name in run.summary["injected"]}
    return answer(
        verdicts.MASKED,
        bullets(lines) if lines else paragraph("None."),
        without
        and paragraph(
            "Without masks, and free to use any shortcut: ", listed(without), ".", ignored
        ),
        verdicts.made_up(list(injected)),
    )


def unverified_answer(findings: Findings) -> Markup:
    if not any(run.folder.audit.exists() for _, run in findings.finished):
        advice = aside("For an audit, add ", code("fedgen"), " to the strategies.")
        return answer(verdicts.DOUBTED, paragraph("All of them: no run had an audit."), advice)

    undecided: set[str] = set()

    def doubted(run: StoredRun) -> dict[str, str]:
        entries = {n: e for n, e in run.audited.items() if e["verdict"] == UNVERIFIED}
        undecided.update(n for n, e in entries.items() if not (e["masked"] or e["named_in"]))
        return {name: _doubt(each) for name, each in entries.items()}

    if not (lines := _across_runs(findings, doubted)):
        return answer(verdicts.DOUBTED, paragraph("None."), aside(verdicts.UNNOTICED))
    to_decide = paragraph(verdicts.TO_DECIDE) if undecided else None
    return answer(verdicts.DOUBTED, bullets(lines), to_decide)


def _doubt(entry: Record) -> str:
    if entry["masked"]:
        return "is masked, and so harmless"
    return "is in use, by fedgen.trust" if entry["named_in"] else verdicts.WHY[entry["reason"]]


def _across_runs(findings: Findings, find: Callable[[StoredRun], dict[str, str]]) -> list[Content]:
    """A line for each group of features of which the same is said, and as often."""
    totals = Counter(trial.strategy for trial, _ in findings.finished)
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for trial, run in findings.finished:
        # A copy, so that a thousand audits are not all kept in memory.
        copy = StoredRun(run.folder)
        for finding in find(copy).items():
            counts[finding][trial.strategy] += 1
    groups: dict[tuple[str, tuple[tuple[str, int], ...]], list[str]] = defaultdict(list)
    for (name, why), count in sorted(counts.items(), key=lambda each: -each[1].total()):
        groups[why, tuple(count.items())].append(name)
    return [
        (
            (listed(names), f": {'each' if names[1:] else 'it'} {why}. In "),
            Markup(", and ").join(
                f"{count} of {pluralize(totals[strategy], 'run')} of " + named(strategy)
                for strategy, count in often
            ),
            ".",
        )
        for (why, often), names in groups.items()
    ]


def sites_answer(findings: Findings) -> Markup | None:
    if not (leader := findings.leader) or not (ranked := findings.sites_of(leader)):
        return None
    rivals = [(row, findings.sites_of(row)) for row in findings.field[1:] if row.strategy != ORACLE]

    def line(site: sites.Site) -> Content:
        scores = [
            (other.accuracy, row.strategy)
            for row, theirs in rivals
            for other, _ in theirs
            if other.name == site.name
        ]
        best, name = max(scores, default=(0, ""))
        # At a training site, a higher score may only mean that the rival uses a shortcut.
        is_beaten = site.unseen and best > site.accuracy
        better = (", but ", named(name), f" gets {percent(best)}") if is_beaten else None
        return site.label, f": {percent(site.accuracy)}", better

    return answer(
        sites.QUESTION,
        paragraph("With ", label_of(leader.strategy, leader.case), ", as the mean over seeds:"),
        bullets([line(site) for site, _ in ranked[: sites.WORST_SHOWN]]),
    )


def failures_answer(findings: Findings) -> Markup | None:
    lost = [trial.title for trial, run in findings.planned if not run.folder.summary.exists()]
    if not lost:
        return None
    return answer(
        "Did anything go wrong?",
        paragraph(f"The figures lack {pluralize(len(lost), 'run')}: ", listed(lost), "."),
        paragraph("To try again and see why, run in this folder: ", code("fedgen resume .")),
    )
