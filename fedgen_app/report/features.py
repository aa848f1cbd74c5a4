"""These parts of a report show the audit's evidence on features, and the masks over rounds."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np

from fedgen_app.audit.reasons import SHORTCUT, UNVERIFIED, Reason, shown
from fedgen_app.common.arrays import Array
from fedgen_app.common.formatting import pluralize
from fedgen_app.report import html
from fedgen_app.report.axes import Axis
from fedgen_app.report.html import Content, percent
from fedgen_app.report.plots import Plot
from fedgen_app.report.row_plots import Estimate, Timeline, axis_for, plot_sites, plot_timelines
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.report.tasks import task_report
from fedgen_app.results.scores import SUPPRESSED_BELOW
from fedgen_app.tasks.intervals import Z_95

CARDS_SHOWN, MAX_CARDS = 4, 60
DRIFTING_SITES_SHOWN, MASKS_SHOWN = 5, 15
# Each shade, from the palest, has its lowest gate value and its legend label.
SHADES = {0.95: "Open", 0.65: "", 0.35: "Half open", SUPPRESSED_BELOW: "", 0: "Masked"}


def evidence_section(run: StoredRun) -> Iterator[Content]:
    if not run.audited:
        return
    audit, metric = run.audit, task_report(run).feature_metric
    rows = pluralize(audit["rows"], run.noun)
    sites = pluralize(len(audit["sites"]), "training site")
    yield html.p(
        f"The audit compared {rows} at {sites}. {metric} shows how well a feature predicts the ",
        "label on its own. A true cause scores about the same at every site, so its bars overlap. ",
        "A shortcut's often do not.",
        f" The baseline is {audit['guessing']:.0%}." if audit["guessing"] else None,
    )
    flagged = [
        (name, entry)
        for name, entry in run.audited.items()
        if entry["verdict"] in (SHORTCUT, UNVERIFIED) and entry["by_site"]
    ]
    if cards := [_card(name, entry, metric) for name, entry in flagged[:MAX_CARDS]]:
        yield html.cards(cards[:CARDS_SHOWN])
    else:
        yield html.aside("No flagged feature was measured by site.")
    if more := cards[CARDS_SHOWN:]:
        title = f"{len(more)} more, of {len(flagged):,} flagged features"
        yield html.details(title, html.cards(more))
    table = html.table(["Feature", "Verdict", metric, "Why"], starmap(_row, run.audited.items()))
    yield html.details(f"The verdict on each of {pluralize(len(run.audited), 'feature')}", table)


def _row(name: str, entry: Record) -> list[Content]:
    verdict = shown(entry["verdict"]) + (", masked" if entry["masked"] else "")
    return [html.name(name), verdict, percent(entry["strength"]), entry["evidence"][0]]


def _card(name: str, entry: Record, metric: str) -> Content:
    errors, pooled, estimates = entry["site_errors"], entry["strength"], []
    for site, score in entry["by_site"].items():
        margin = Z_95 * errors.get(site, 0)
        low, high = max(score - margin, 0), min(score + margin, 1)
        estimates.append(Estimate(html.name(site), score, low, high))
    labels = {"": "A site, with its 95% interval" if errors else "A site; no interval was stored"}
    verdict, state = entry["verdict"], "masked" if entry["masked"] else "in use"
    return html.figure(
        [html.name(name), html.badge(verdict, verdict), html.badge(state)],
        plot_sites(estimates, axis_for(estimates, metric, pooled), ("All sites", pooled), labels),
        _drift_plot(entry["over_time"], metric) if entry["reason"] == Reason.DRIFTS else None,
        html.aside(" ".join(entry["evidence"])),
    )


def _drift_plot(over_time: dict[str, list[float]], metric: str) -> Content:
    sites = sorted(over_time, key=lambda site: -np.ptp(over_time[site]))[:DRIFTING_SITES_SHOWN]
    if not sites:
        return None
    x = Axis.integers(max(len(over_time[site]) for site in sites), "Period of time")
    scores = (score for site in sites for score in over_time[site])
    plot = Plot(x, Axis.proportions(scores, f"{metric}, where it varies most"))
    return plot.draw_curves([(html.name(site), [*enumerate(over_time[site], 1)]) for site in sites])


def masks_figure(run: StoredRun) -> Content:
    names = list(run.summary["gates"])
    if not (names and run.rounds) or run.is_private:
        return None
    # A custom strategy may have no masks in its first rounds.
    gates = np.array([r["gates"] if len(r["gates"]) else np.ones(len(names)) for r in run.rounds]).T
    listed = order = np.lexsort([gates.mean(axis=1), gates[:, -1]])
    if len(names) > MASKS_SHOWN:
        listed = order[gates[order].min(axis=1) < max(SHADES)][:MASKS_SHOWN]
    timelines = [_timeline(html.name(names[index]), gates[index]) for index in listed]
    rest = np.setdiff1d(order, listed)
    is_masked = gates[rest, -1] < SUPPRESSED_BELOW
    for group, state in ((rest[is_masked], "masked"), (rest[~is_masked], "in use")):
        if len(group):
            timelines.append(_timeline(f"Mean of {len(group):,} {state}", gates[group].mean(0)))
    labels = {f"shade{index}": text for index, text in enumerate(SHADES.values()) if text}
    frozen = " The audit set them before round 1, and they do not move." if run.audited else ""
    note = html.aside(f"On the right: how much of the feature gets through in the end.{frozen}")
    return html.figure("Masks over rounds", plot_timelines(timelines, labels), note)


def _timeline(label: Content, gates: Array) -> Timeline:
    shades = [f"shade{sum(gate < lowest for lowest in SHADES)}" for gate in gates]
    return label, shades, f"{gates[-1]:.0%}"
