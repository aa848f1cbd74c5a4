"""These parts of a report show each site's test score, and which sites score lowest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from fedgen_app.common.formatting import format_score, metric_name, metric_title, pluralize
from fedgen_app.report import html
from fedgen_app.report.baselines import HEADERS, baseline_cells
from fedgen_app.report.html import Content
from fedgen_app.report.row_plots import Estimate, axis_for, plot_sites
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.report.tasks import task_report

QUESTION = "Which sites are served worst?"
WORST_SHOWN = 3
ALPHA = 0.05


@dataclass(frozen=True)
class Site:
    name: str
    unseen: bool
    rows: int  # or 0, if they were not stored
    score: float
    limits: list[float] | None = None  # its interval, if it is no share of the rows
    effective_rows: float | None = None  # if they were stored

    @property
    def label(self) -> Content:
        return html.name(self.name), html.badge("unseen", "unseen") if self.unseen else None

    @property
    def css(self) -> str:
        return "unseen" if self.unseen else ""

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Return Wilson's confidence interval, which also holds for few rows."""
        if self.limits or not self.rows:
            low, high = self.limits or (self.score, self.score)
            return low, high
        rows = self.effective_rows or self.rows
        # scipy's binomtest takes 100 times as long per site, and a second to import.
        z2_per_row, p = NormalDist().inv_cdf(alpha / 2) ** 2 / rows, self.score
        margin = math.sqrt(z2_per_row * p * (1 - p) + z2_per_row**2 / 4)
        low, high = ((p + z2_per_row / 2 + each) / (1 + z2_per_row) for each in (-margin, margin))
        return min(low, p), max(high, p)  # rounding could leave a score of 100% outside


def ranked_sites(run: StoredRun) -> list[Site]:
    """Return the sites, worst first. Without a global model, each has its own model's score."""
    key = f"test_{run.score_name}"

    def limits(client: Record) -> list[float] | None:
        return None if run.metric.in_percent else client.get(f"{key}_interval", [client[key]] * 2)

    def site(name: str, client: Record) -> Site:
        rows, effective = client["test_rows"], client.get("test_effective_rows")
        return Site(name, client["unseen"], rows, client[key], limits(client), effective)

    sites = [site(*each) for each in run.summary["clients"].items()] or [
        Site(name, False, 0, client["own"])
        for name, client in run.personal.get("clients", {}).items()
        if client["own"] is not None
    ]
    return sorted(sites, key=lambda site: (run.metric.merit(site.score), -site.rows))


def pooled_score(sites: Sequence[Site]) -> float | None:
    weights = [site.rows or 1 for site in sites]
    return fmean([site.score for site in sites], weights) if sites else None


def significantly_lower(sites: Sequence[Site]) -> list[Site]:
    """Return the sites whose Bonferroni-corrected interval lies below the pooled score."""
    pooled = pooled_score(sites) or 0
    return [site for site in sites if site.rows and site.interval(ALPHA / len(sites))[1] < pooled]


def worst_sites_part(run: StoredRun) -> Content:
    if not (sites := ranked_sites(run)) and run.has_global_model:
        return html.part(QUESTION, html.p("Not known: the sites' scores left only as a total."))
    personal = run.personal.get("clients", {}) if run.has_global_model else {}

    def line(site: Site) -> Content:
        rows = f" on {pluralize(site.rows, run.noun)}" if site.rows else ""
        own = personal.get(site.name, {}).get("own")
        adapted = (
            f", or {run.metric.format(own)} with its personal model" if own is not None else ""
        )
        return site.label, f": {run.metric.format(site.score)}{rows}{adapted}"

    worst = html.bullets([line(site) for site in sites[:WORST_SHOWN]])
    return html.part(QUESTION, html.p(f"By {run.metric.name}:"), worst, _notes(run, sites))


def _notes(run: StoredRun, sites: Sequence[Site]) -> Iterator[Content]:
    pooled = f"Together the {len(sites):,} sites get {run.metric.format(pooled_score(sites))}. "
    if len(sites) < 2:
        yield html.aside("There is no other to compare with.")
    elif not run.metric.in_percent:
        yield html.p(pooled)
    elif lower := [site.name for site in significantly_lower(sites)]:
        yield html.p(pooled, "Significantly lower than that: ", html.names(lower), ".")
    else:
        is_tested = all(site.rows for site in sites)
        yield html.p(pooled, "No site is significantly lower." if is_tested else None)
    if len(estimates := _headline_estimates(run)) > 1:
        lowest = min(estimates, key=lambda each: each.high)  # a tiny site is often low by chance
        value = f", at {format_score(lowest.metric, lowest.value)}."
        yield html.p(
            f"By {metric_name(lowest.metric)} and its interval, the lowest is ", lowest.label, value
        )
    yield task_report(run).sites_note([site.name for site in sites])
    if run.has_unseen and sites and not run.has_global_model:
        unseen = f"At the unseen sites those models get {run.metric.format(run.test_score)}."
        yield html.p("These are the training sites, each with its own model. ", unseen)
    if untested := list(run.summary["untested"]):
        yield html.p("Could not be tested: ", html.names(untested), ".")


def _labels(run: StoredRun) -> dict[str, str]:
    return {"unseen": "Unseen site", "": f"Training site, on its held-out {run.noun}s"}


def _headline_estimates(run: StoredRun) -> list[Estimate]:
    """Return the headline metric of each site that has it with an interval."""
    metric, key = run.site_metric_name, f"test_{run.site_metric_name}"
    return [
        Estimate(
            html.name(name), each[key], limits[0], limits[1], "unseen" * each["unseen"], metric
        )
        for name, each in run.summary["clients"].items()
        if metric != run.score_name and (limits := each.get(f"{key}_interval"))
    ]


def _headline_figure(run: StoredRun) -> Content:
    if not (estimates := _headline_estimates(run)):
        return None
    metric = run.site_metric_name
    reference = "Unseen sites" if run.has_unseen else "All sites", run.summary[f"test_{metric}"]
    reference = reference[0], reference[1] or fmean(each.value for each in estimates)
    axis = axis_for(estimates, metric_title(metric), reference[1])
    note = html.aside(f"Bars are 95% confidence intervals, over groups or else over {run.noun}s.")
    plot = plot_sites(estimates, axis, reference, _labels(run))
    return html.figure(f"Each site's {metric_name(metric)} with the global model", plot, note)


def sites_section(run: StoredRun) -> Iterator[Content]:
    if not (sites := ranked_sites(run)):
        return
    yield _headline_figure(run)
    metric, columns = run.metric.title, task_report(run).site_columns
    estimates = [
        Estimate(html.name(s.name), s.score, *s.interval(), s.css, run.score_name) for s in sites
    ]
    reference = "All sites", pooled_score(sites) or 0
    plot = plot_sites(estimates, axis_for(estimates, metric), reference, _labels(run))
    model = "the global model" if run.has_global_model else "its own model"
    note = html.aside(
        "Bars are 95% confidence intervals.",
        ""
        if any(e.limits or e.effective_rows for e in sites)
        else f" They assume independent {run.noun}s.",
    )
    title = f"Each site's {run.metric.name} with {model}"
    yield html.figure(title, plot, note if any(e.low < e.high for e in estimates) else None)

    names = list(run.summary["test_baselines"] or ())

    def row(site: Site) -> list[Content]:
        client = run.summary["clients"].get(site.name, {})
        others = (format_score(name, client.get(f"test_{name}")) for name in columns)
        return [
            site.label,
            f"{site.rows:,}" if site.rows else "-",
            run.metric.format(site.score),
            *others,
            *baseline_cells(run, client.get("test_baselines"), names),
        ]

    headers = [
        "Site",
        f"{run.noun.title()}s",
        metric,
        *columns.values(),
        *(f"{HEADERS[name]}, {run.metric.name}" for name in names),
    ]
    yield html.details("Every site's metrics", html.table(headers, map(row, sites)))
