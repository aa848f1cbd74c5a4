"""These parts of a report compare an updated model with the one that it started from."""

from collections.abc import Iterator

from fedgen_app.common.formatting import format_score, metric_name, metric_title, pluralize
from fedgen_app.common.metrics import metric_of
from fedgen_app.report import html
from fedgen_app.report.axes import legend, legend_dot
from fedgen_app.report.html import Content
from fedgen_app.report.row_plots import MAX_ROWS, Estimate, axis_for, plot_intervals
from fedgen_app.report.stored import Record, StoredRun

HEADING = "Against the earlier model"
CHANGES = {
    "new_sites": "New sites",
    "new_columns": "New columns",
    "dropped_columns": "Columns that both models now do without",
    "new_categories": "Columns with new values",
}
COMPARED = (
    "auc",
    "accuracy",
    "balanced_accuracy",
    "brier",
    "calibration_slope",
    "r2",
    "mae",
    "rmse",
    "interval_coverage",
    "c_index",
    "integrated_brier",
)


def update_note(run: StoredRun) -> Content:
    if not (earlier := run.summary.get("earlier")):
        return None
    return " ", html.link(HEADING, HEADING), ": ", _verdict(run, earlier)


def update_section(run: StoredRun) -> Iterator[Content]:
    if not (earlier := run.summary.get("earlier")):
        return
    kept = " No further training lowered the validation loss, so the earlier weights are kept."
    yield html.p(
        (_verdict(run, earlier), " It started from ", html.name(earlier["run"])),
        f", which trained on none of the test {run.noun}s.",
        kept if earlier["kept"] else None,
    )
    yield html.bullets(
        [(f"{what}: ", html.names([*earlier[k]])) for k, what in CHANGES.items() if earlier[k]]
    )
    models = earlier, run.summary
    keys = [k for k in COMPARED if all(e.get(f"test_{k}") is not None for e in models)]
    rows = ([metric_title(k), *(format_score(k, e[f"test_{k}"]) for e in models)] for k in keys)
    yield keys and html.table([f"On the same test {run.noun}s", "Earlier", "Updated"], rows)
    metric, key = run.site_metric_name, f"test_{run.site_metric_name}"
    pairs = {
        name: (each[key], earlier["clients"][name][key])
        for name, each in run.summary["clients"].items()
        if each[key] is not None and name in earlier["clients"]
    }
    ranked = sorted(
        pairs.items(), key=lambda each: metric_of(metric).merit(each[1][0] - each[1][1])
    )
    estimates = [
        Estimate(html.name(name), pair[0], min(pair), max(pair), "", metric, pair[1])
        for name, pair in ranked[:MAX_ROWS]
    ]
    if estimates:
        keys_shown = [(legend_dot(), "Updated"), (legend_dot("hollow plain", 3.5), "Earlier")]
        title = f"{metric_title(metric)} by site, from the least gain"
        axis = axis_for(estimates, metric_title(metric))
        yield html.figure(title, plot_intervals(estimates, axis), legend(keys_shown))


def _verdict(run: StoredRun, earlier: Record) -> Content:
    metric = run.headline_name
    before, after = earlier[f"test_{metric}"], run.summary[f"test_{metric}"]
    if before is None:
        return "The two were not tested at the same sites, so only single sites compare."
    old, new = format_score(metric, before), format_score(metric, after)
    low, high = run.summary.get(f"test_{metric}_interval") or (after, after)
    word = "Better" if metric_of(metric).merit(after - before) > 0 else "Worse"
    verdict = (
        "The same" if old == new else f"Slightly {word.lower()}" if low <= before <= high else word
    )
    rows = pluralize(earlier["test_rows"], f"test {run.noun}")
    return (
        html.strong(f"{verdict}."),
        f" On the same {rows}, the {metric_name(metric)} goes from {old} to {new}.",
    )
