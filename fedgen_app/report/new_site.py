"""These parts of a report show what to expect at a new site, from folds of training sites."""

from collections.abc import Iterator

from fedgen_app.common.formatting import format_score, metric_name, metric_title, pluralize
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.row_plots import Estimate, axis_for, plot_intervals, plot_sites
from fedgen_app.report.stored import StoredRun

HEADING = "The next site"
SHARED_SHORTCUTS = "A shortcut that all the training sites share raises this estimate too."
ONE_SOURCE = " These sites were cut from one file by data.partition, so a real one may differ more."


def expected_note(run: StoredRun, leads: bool = False) -> Content:
    if not (expected := run.summary["expected_at_new_site"]):
        return None
    metric = expected["metric"]
    score, low, high = (format_score(metric, expected[key]) for key in ("score", "low", "high"))
    source = html.link("Held-out training sites", HEADING)
    if leads:
        text = f" {metric_name(metric)} is expected, from {low} to {high}. No site was unseen. "
        return html.lead(score, text, source, " give this estimate.")
    return html.p(
        source, f" suggest {metric_name(metric)} {score} at the next site, from {low} to {high}."
    )


def new_site_section(run: StoredRun) -> Iterator[Content]:
    if not (expected := run.summary["expected_at_new_site"]):
        return
    metric, scores, by_site = expected["metric"], expected["scores"], expected["over"] == "sites"
    yield html.p(
        f"The training sites were dealt into {expected['folds']} folds. For each, a model was ",
        "trained without that fold's sites, and scored there. These models only measure. They ",
        "learn from fewer sites than the delivered one, so they tend to do worse.",
    )
    held_out = [Estimate(html.name(n), s, s, s, metric=metric) for n, s in scores.items()]
    mean, low, high = (expected[key] for key in ("score", "low", "high"))
    summary = [Estimate("A new site" if by_site else "A new fold", mean, low, high, metric=metric)]
    if run.has_unseen and (seen := run.summary.get(f"test_{metric}")) is not None:
        low, high = run.summary.get(f"test_{metric}_interval") or (seen, seen)
        summary.append(Estimate("The unseen sites", seen, low, high, "unseen", metric))
    axis, unit = axis_for([*held_out, *summary], metric_title(metric)), expected["over"][:-1]
    yield html.figure(
        "The expected range",
        plot_intervals(summary, axis),
        html.aside(
            f"The first bar is a 90% prediction interval, from {pluralize(len(scores), unit)}. ",
            "Sites with too few rows, or too little variety of labels, are left out. "
            if by_site
            else "Too few sites could be scored alone, and a site varies more than a fold. ",
            SHARED_SHORTCUTS,
            ONE_SOURCE if run.settings.data.partition.clients else None,
        ),
    )
    plot = plot_sites(held_out, axis, ("Mean", expected["score"]), {"": f"A held-out {unit}"})
    yield html.figure(f"Each held-out {unit}'s {metric_name(metric)}", plot)
