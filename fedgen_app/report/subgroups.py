"""This part of the model card gives the test scores in each of `data.subgroups`."""

from collections.abc import Iterator

from fedgen_app.common.formatting import metric_name, metric_title
from fedgen_app.common.metrics import metric_of
from fedgen_app.report import html
from fedgen_app.report.html import Content
from fedgen_app.report.row_plots import MAX_ROWS, Estimate, axis_for, plot_intervals
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.report.tasks import task_report

EXAMPLE = "data.subgroups: [COLUMN, 'COLUMN >= 65']"
WITHIN_SITES = (
    "The {} here compares only rows of the same site, so it can differ from the headline's. It "
    "tends to be lower in a subgroup that a strong predictor defines. "
)


def subgroups_part(run: StoredRun) -> Iterator[Content]:
    if not (found := run.summary["subgroups"]):
        yield _why_none(run)
        return
    if overall := found["overall"]:
        yield _results(run, overall, found["groups"])
    if empty := [entry for entry, values in found["groups"].items() if not values]:
        yield html.p("No site could show results by ", html.names(empty), ".")
    left_out = found["left_out"].items()
    yield html.bullets([(html.name(name), f" is left out: {why}.") for name, why in left_out])


def _why_none(run: StoredRun) -> Content:
    if run.is_private:
        return html.p("None: differential privacy has no budget for them.")
    if run.settings.data.dataset or not run.has_global_model:
        return html.p("None: they need a global model, and your own files.")
    return html.p("None were named. Name columns or comparisons:"), html.line(EXAMPLE)


def _results(run: StoredRun, overall: Record, groups: dict[str, Record]) -> Iterator[Content]:
    task, metric = task_report(run), run.site_metric_name
    labelled: list[tuple[Content, Record]] = [("All", overall)]
    labelled += [
        (html.name(f"{entry}: {value or 'missing'}"), scores)
        for entry, values in groups.items()
        for value, scores in values.items()
    ]
    estimates = [
        Estimate(label, each[metric], limits[0], limits[1], metric=metric)
        for label, each in labelled
        if (limits := each[f"{metric}_interval"])
    ]
    if len(estimates) > 1 and overall[metric] is not None:
        yield _summary(metric, overall[metric], estimates)
        if len(estimates) <= MAX_ROWS:
            plot = plot_intervals(
                estimates, axis_for(estimates, metric_title(metric)), overall[metric]
            )
            yield html.figure(f"{metric_title(metric)} by subgroup, with 95% intervals", plot)
    headers = ["Subgroup", f"{run.noun.title()}s", f"{metric_title(metric)} (95% interval)"]
    rows = (
        [
            label,
            f"{each['rows']:,}",
            html.estimate(metric, each[metric], each[f"{metric}_interval"]),
            *task.subgroup_cells(each).values(),
        ]
        for label, each in labelled
    )
    yield html.table([*headers, *task.subgroup_cells(overall)], rows)
    is_short = any(sum(e["rows"] for e in v.values()) < overall["rows"] for v in groups.values())
    yield html.aside(
        f"These are on {run.scope}. ",
        None if metric_of(metric).lower_is_better else WITHIN_SITES.format(metric_name(metric)),
        "The counts fall short of the total where a site lacks the column, or kept back rows so "
        "that no subtraction shows a few people (min-cell)."
        if is_short
        else None,
    )


def _summary(metric: str, overall: float, estimates: list[Estimate]) -> Content:
    merit, name = metric_of(metric).merit, metric_name(metric)
    worse = [e.label for e in estimates if max(merit(e.low), merit(e.high)) < merit(overall)]
    if not worse:
        return html.p(f"No subgroup's {name} is clearly worse than that of all together.")
    chance = ". Among many subgroups, one may be so by chance."
    return html.p(
        f"Worse than the overall {name}, by the whole interval: ", html.joined(worse), chance
    )
