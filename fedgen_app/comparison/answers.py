"""These answers cover a comparison's features, sites and failed runs."""

from collections import Counter, defaultdict
from collections.abc import Callable

from markupsafe import Markup

from fedgen_app.audit.advice import undecided
from fedgen_app.audit.reasons import UNVERIFIED
from fedgen_app.common.formatting import pluralize
from fedgen_app.comparison.plan import ORACLE
from fedgen_app.comparison.ranking import label
from fedgen_app.comparison.results import Results
from fedgen_app.report import columns, html, sites, verdicts
from fedgen_app.report.html import Content
from fedgen_app.report.stored import Record, StoredRun


def masked_answer(results: Results) -> Content:
    def masked(run: StoredRun) -> dict[str, str]:
        unaudited = "was masked with no audit to say why"
        return {
            name: verdicts.why_masked(run.audited[name]) if run.audited else unaudited
            for name in run.summary["suppressed"]
        }

    lines = _count_over_runs(results, masked)
    has_masks = {trial.strategy: bool(run.summary["gates"]) for trial, run in results.finished}
    unmasked = [name for name in has_masks if not has_masks[name] and name != ORACLE]
    unmasked_runs = (run for trial, run in results.finished if trial.strategy in unmasked)
    ignored = next(map(verdicts.ignored_drop_note, unmasked_runs), None)
    warning = "Without masks, and free to use any shortcut: "
    injected = dict.fromkeys(
        name for _, run in results.finished for name in run.summary["injected"]
    )
    return html.answer(
        verdicts.MASKED_QUESTION,
        html.bullets(lines) if lines else html.p("None."),
        unmasked and html.p(warning, html.names(unmasked), ".", ignored),
        verdicts.injected_note(list(injected)),
    )


def unverified_answer(results: Results) -> Content:
    question = verdicts.UNVERIFIED_QUESTION
    if not any(run.folder.audit.exists() for _, run in results.finished):
        advice = html.aside("For an audit, add ", html.code("fedgen"), " to the strategies.")
        return html.answer(question, html.p("All of them: no run had an audit."), advice)

    def unverified(run: StoredRun) -> dict[str, str]:
        entries = {name: e for name, e in run.audited.items() if e["verdict"] == UNVERIFIED}
        return {name: _status(entry) for name, entry in entries.items()}

    if not (lines := _count_over_runs(results, unverified)):
        return html.answer(question, html.p("None."), html.aside(verdicts.AUDIT_LIMITATION))
    return html.answer(question, html.bullets(lines))


def unverified_action(results: Results) -> Content:
    # A fresh StoredRun keeps a thousand audits from staying in memory.
    audits = (StoredRun(run.folder).audited for _, run in results.finished)
    names = [*dict.fromkeys(name for each in audits for name in undecided(each, UNVERIFIED))]
    listing = html.p(html.names(names))
    return names and columns.unverified_action(results.finished[0][1], names, listing)


def _status(entry: Record) -> str:
    if entry["masked"]:
        return "is masked, and so harmless"
    return "is in use, by fedgen.trust" if entry["named_in"] else verdicts.REASONS[entry["reason"]]


def _count_over_runs(
    results: Results, find: Callable[[StoredRun], dict[str, str]]
) -> list[Content]:
    """Return a line for each group of features that `find` gives one reason, equally often."""
    totals = Counter(trial.strategy for trial, _ in results.finished)
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for trial, run in results.finished:
        # A fresh StoredRun keeps a thousand audits from staying in memory.
        for finding in find(StoredRun(run.folder)).items():
            counts[finding][trial.strategy] += 1
    groups = defaultdict(list)
    for (name, reason), by_strategy in sorted(counts.items(), key=lambda each: -each[1].total()):
        groups[reason, tuple(by_strategy.items())].append(name)
    lines: list[Content] = []
    for (reason, frequencies), names in groups.items():
        runs = Markup(", and ").join(
            f"{count} of {pluralize(totals[strategy], 'run')} of " + html.name(strategy)
            for strategy, count in frequencies
        )
        lines.append((verdicts.describe_group(names, reason), " In ", runs, "."))
    return lines


def sites_answer(results: Results) -> Content:
    if not (leader := results.leader) or not (ranked := results.sites_of(leader)):
        return None
    metric = leader.metric
    others = [row for row in results.best_case[1:] if row.strategy != ORACLE]
    rivals = [(site, row.strategy) for row in others for site, _ in results.sites_of(row)]

    def line(site: sites.Site) -> Content:
        scores = [(other.score, strategy) for other, strategy in rivals if other.name == site.name]
        best, strategy = max(
            scores, key=lambda each: metric.merit(each[0]), default=(site.score, "")
        )
        # At a training site, a higher score may only mean that the rival uses a shortcut.
        is_beaten = site.unseen and metric.merit(best) > metric.merit(site.score)
        better = (
            (", but ", html.name(strategy), f" gets {metric.format(best)}") if is_beaten else None
        )
        return site.label, f": {metric.format(site.score)}", better

    lead = html.p("With ", label(leader.strategy, leader.case), ", as the mean over seeds:")
    worst = html.bullets([line(site) for site, _ in ranked[: sites.WORST_SHOWN]])
    return html.answer(sites.QUESTION, lead, worst)


def failures_action(results: Results) -> Content:
    failed = [trial.title for trial, run in results.planned if not run.folder.summary.exists()]
    return failed and html.action(
        "A run did not finish",
        (f"The results lack {pluralize(len(failed), 'run')}: ", html.names(failed), "."),
        {"To try again and see why:": "fedgen resume ."},
    )
