"""These parts of a report show what each site gained by joining."""

from collections.abc import Iterator
from statistics import fmean

from fedgen_app.common.formatting import format_score, metric_name, metric_title, pluralize
from fedgen_app.common.metrics import metric_of
from fedgen_app.config.yaml_text import format_inline
from fedgen_app.report import html, personal
from fedgen_app.report.axes import legend, legend_dot
from fedgen_app.report.html import Content
from fedgen_app.report.plots import Plot
from fedgen_app.report.row_plots import MAX_ROWS, Estimate, axis_for, plot_intervals
from fedgen_app.report.stored import Record, StoredRun

QUESTION, HEADING = "Did each site gain by joining?", "Gain from joining"
NAMES_SHOWN = 3
CLEAR_LOSS, CLEAR_SHARE = 0.02, 0.05  # in a score, and of an error


def gains_answer(run: StoredRun) -> Content:
    if not (gains := _comparable(run)):
        return html.answer(QUESTION, _not_measured(run), personal.choice_note(run))
    metric = next(iter(gains.values()))["metric"]
    joined, alone = (
        format_score(metric, fmean(each[key] for each in gains.values()))
        for key in ("federated", "local")
    )
    ahead, behind = sum(each["gain"] > 0 for each in gains.values()), _clearly_behind(gains)
    level = sum(each["gain"] == 0 for each in gains.values())
    ties = f", and {level:,} tied" if level else ""
    is_error = metric_of(metric).lower_is_better
    margin = f"{CLEAR_SHARE:.0%}" if is_error else f"{100 * CLEAR_LOSS:.0f} points"
    return html.answer(
        QUESTION,
        html.lead(
            f"{ahead:,} of {len(gains):,}", f" did better than on their own rows alone{ties}."
        ),
        html.p(f"The mean {metric_name(metric)} is {joined}, against {alone} alone."),
        behind and html.p(f"Over {margin} better alone: ", html.names(behind, NAMES_SHOWN), "."),
        personal.choice_note(run)
        or html.aside(f"Each is scored on its own test {run.noun}s. With few, much is chance."),
        tone=html.WARN if behind else html.GOOD if 2 * ahead > len(gains) else "",
        more=HEADING,
    )


def gains_action(run: StoredRun) -> Content:
    if run.personal or not (behind := _clearly_behind(_comparable(run))):
        return None
    lines = "strategy: lgfl"
    if run.settings.strategy != run.settings.lgfl.base:
        lines += f"\nlgfl.base: {format_inline(run.settings.strategy)}"
    return html.action(
        f"{pluralize(len(behind), 'site')} did better alone",
        ("The rows of ", html.names(behind), " may follow another rule, or be too few to tell."),
        {"To give a site a personal model wherever that helps:": lines},
    )


def _clearly_behind(gains: dict[str, Record]) -> list[str]:
    def margin(each: Record) -> float:
        is_error = metric_of(each["metric"]).lower_is_better
        return float(CLEAR_SHARE * each["federated"] if is_error else CLEAR_LOSS)

    return [name for name, each in gains.items() if -each["gain"] > margin(each)]


def _not_measured(run: StoredRun) -> Content:
    why, line = "That takes two training sites or more, which show their own test scores.", None
    if run.is_private:
        why = "Under differential privacy no training site shows its own scores."
    elif not run.has_global_model:
        why = "Each site trained alone."
    elif not run.settings.evaluation.local_models:
        why, line = "To compare with each site alone:", html.line("evaluation.local-models: true")
    return html.lead("Not measured.", f" {why}"), line


def gains_section(run: StoredRun) -> Iterator[Content]:
    if not (gains := _comparable(run)):
        return
    metric = next(iter(gains.values()))["metric"]
    estimates = [
        Estimate(html.name(name), pair[0], min(pair), max(pair), "", metric, pair[1])
        for name, each in gains.items()
        for pair in [(each["federated"], each["local"])]
    ]
    title = f"{metric_title(metric)} on each site's own test {run.noun}s"
    note = html.aside("Both models have the same network, masks and tuning.")
    if len(estimates) <= MAX_ROWS:
        keys = legend([(legend_dot(), "Federated"), (legend_dot("hollow plain", 3.5), "Alone")])
        yield html.figure(
            title, plot_intervals(estimates, axis_for(estimates, metric_title(metric))), keys, note
        )
    else:
        plot = Plot(axis_for(estimates, "Alone"), axis_for(estimates, "Federated"))
        side = "below" if metric_of(metric).lower_is_better else "above"
        gained = html.aside(f"A site {side} the line gained.")
        equal = plot.lines([[(plot.x.low,) * 2, (plot.x.high,) * 2]], "rule")
        dots = plot.dots(((each["local"], each["federated"]) for each in gains.values()), "faint")
        yield html.figure(title, plot.draw(equal, dots), gained, note)
    rows = (
        [html.name(name), f"{each['rows']:,}", metric_title(each["metric"])]
        + [format_score(each["metric"], each[key]) for key in ("federated", "local")]
        for name, each in run.summary["gain_by_site"].items()
    )
    headers = ["Site", f"{run.noun.title()}s", "Metric", "Federated", "Alone"]
    yield html.details("Every site's gain", html.table(headers, rows))


def _comparable(run: StoredRun) -> dict[str, Record]:
    """Return the sites that have the usual metric, or else all, with the least gain first."""
    gains = sorted((run.summary["gain_by_site"] or {}).items(), key=lambda each: each[1]["gain"])
    return {name: each for name, each in gains if each["metric"] == run.site_metric_name} or dict(
        gains
    )
