"""This module holds all that reports and comparisons say about quantities and their errors."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from fedgen_app.common.formatting import format_score
from fedgen_app.common.metrics import format_quantity
from fedgen_app.report import baselines, html
from fedgen_app.report.axes import Axis, legend, legend_dot, legend_line
from fedgen_app.report.html import Content, Verdict, percent
from fedgen_app.report.plots import Curve, Plot
from fedgen_app.report.row_plots import Estimate, axis_for, plot_sites
from fedgen_app.report.stored import Record, StoredRun
from fedgen_app.report.task_report import Ranked, TaskReport
from fedgen_app.tasks.baselines import BASELINES

TARGET, GOOD_COVERAGE = 0.9, (0.86, 0.94)
MIN_ROWS = 100  # for a verdict on the coverage
SOURCES = {
    "held-out-sites": "They were set by the errors at held-out training sites.",
    "validation-rows": "They were set on validation rows, so at a new site they may be too narrow.",
    "training-rows": "They were set on training rows, so at a new site they may be too narrow.",
    None: "No rows were left to set them by, so they span most training labels.",
}


class RegressionReport(TaskReport):
    section_title, calibration_title = "Errors", "Intervals"
    loss_name = "Loss"
    calibrated, linear_model = "intervals", "Linear or log-linear regression"
    discrimination_metrics = ("r2", "mae", "rmse")
    site_columns = {"rmse": "RMSE", "r2": "R²", "interval_coverage": "Coverage"}
    comparison_columns = site_columns
    glossary = {
        "MAE, RMSE": "The mean absolute and the root mean squared error, in the label's unit.",
        "R²": "The share of the test labels' variance that the model explains. Their own mean "
        "gets 0, and a worse prediction less.",
        "Coverage": "The share of labels that lie between the prediction's lower and upper bound.",
        TaskReport.feature_metric: "How well that feature alone tells a label's quartile.",
    }

    def baseline_verdict(self) -> Verdict:
        if not (found := self.summary["test_baselines"]):
            return Verdict("Not measured", "No site showed a baseline's errors.")
        if verdict := baselines.naive_verdict(self.run):
            return verdict
        name = max(found, key=lambda name: found[name]["model"] / found[name]["mae"])
        own, best = found[name]["model"], found[name]["mae"]
        text = f"Its MAE is {1 - own / best:.0%} lower than that of {BASELINES[name]}"
        _, highest = self.summary["test_mae_interval"] or (0, 0)
        if highest - self.summary["test_mae"] >= best - own:
            return Verdict("Unclear", f"{text}, which may be chance.", html.WARN)
        return Verdict("Yes", f"{text}.", html.GOOD)

    def baseline_rows(self) -> list[baselines.Row]:
        return baselines.naive_rows(self.run)

    def output(self) -> Content:
        return f"A value in the label's unit, with a {TARGET:.0%} prediction interval.{self._days}"

    @property
    def _days(self) -> str:
        return " Those are days, if the times are dates." if self.run.settings.data.derive else ""

    def subgroup_cells(self, scores: Record) -> dict[str, str]:
        headers = {"rmse": "RMSE", "mean_predicted": "Mean predicted", "mean_observed": "Observed"}
        cells = {header: format_quantity(scores[key]) for key, header in headers.items()}
        return cells | {"Coverage": percent(scores["interval_coverage"])}

    def calibration_verdict(self) -> Verdict:
        if (coverage := self.summary["test_interval_coverage"]) is None:
            return Verdict("Not measured", "This run stored no figures on that.")
        if self.summary["test_rows"] < MIN_ROWS:
            return Verdict("Unclear", "The test rows are too few to tell.", html.WARN)
        if GOOD_COVERAGE[0] <= coverage <= GOOD_COVERAGE[1]:
            return Verdict("Yes", f"They hold on {self.run.scope}.", html.GOOD)
        fault = "narrow" if coverage < TARGET else "wide"
        return Verdict("No", f"On {self.run.scope} they are too {fault}.", html.BAD)

    def calibration_notes(self) -> Iterator[Content]:
        if (coverage := self.summary["test_interval_coverage"]) is None:
            return
        width = self.summary["test_interval_width"]
        yield html.p(
            f"They aim to cover {TARGET:.0%} of the labels, and cover {percent(coverage)}.",
            None if width is None else f" On average they are {format_quantity(width)} wide.",
        )
        yield html.aside(SOURCES[self.summary["calibrated_on"]])

    def calibration_facts(self) -> dict[str, str]:
        coverage, width = (self.summary[f"test_interval_{key}"] for key in ("coverage", "width"))
        facts = {f"Coverage of the {TARGET:.0%} intervals": percent(coverage)}
        return facts | ({"Their mean width": format_quantity(width)} if width else {})

    def calibration_section(self) -> Content:
        estimates = [
            Estimate(html.name(name), share, share, share, "unseen" * each["unseen"])
            for name, each in self.summary["clients"].items()
            for share in [each["test_interval_coverage"]]
        ]
        if not estimates:
            return None
        labels = {"unseen": "Unseen site", "": "Training site, on its test rows"}
        axis = axis_for(estimates, "Labels within their interval", TARGET)
        note = html.aside("The aim holds over sites together. One site can be well off it.")
        plot = plot_sites(estimates, axis, ("The aim", TARGET), labels)
        return html.figure("Each site's coverage", plot, note)

    def section(self) -> Iterator[Content]:
        if self.summary["test_rmse"] is None:  # as without a global model
            return
        mae, rmse = (format_quantity(self.summary[f"test_{key}"]) for key in ("mae", "rmse"))
        yield html.p(
            f"On {self.run.scope} its MAE is {mae}, and its RMSE {rmse}.",
            (self._days, baselines.season_note(self.run)),
        )
        if not self.summary["test_error_histogram"]:
            return
        horizons = self.summary["test_by_horizon"] or {}
        nearest = f", {next(iter(horizons))} ahead" if len(horizons) > 1 else ""
        yield html.p(f"The plots are of those errors{nearest}. No single one leaves its site.")
        yield html.cards([self.calibration_figure(), self._errors_figure()])
        yield self._horizons() if len(horizons) > 1 else None

    @classmethod
    def ranking_note(cls, runs: Sequence[StoredRun], ranked: Ranked) -> Content:
        return baselines.comparison_note(runs)

    def calibration_figure(self) -> Content:
        if len(bins := self.summary["test_by_prediction"] or []) < 2:
            return None
        lower, upper, observed = (
            [(each["predicted"], each[key]) for each in bins]
            for key in ("lower", "upper", "observed")
        )
        x = Axis.covering((each["predicted"] for each in bins), "Predicted")
        values = [y for _, y in [*lower, *upper, *observed]]
        plot = Plot(x, Axis.covering([*values, x.low, x.high], "Observed"))
        ideal = plot.lines([[(x.low, x.low), (x.high, x.high)]], "rule")
        keys = [(legend_dot(), "The mean of similar predictions"), (legend_line("rule"), "Ideal")]
        keys += [(legend_line("faint"), "Their 90% interval")]
        marks = plot.draw(ideal, plot.lines([lower, upper], "faint"), plot.dots(observed))
        return html.figure("Observed against predicted", marks, legend(keys))

    def _errors_figure(self) -> Content:
        edges, shares = (self.summary["test_error_histogram"][key] for key in ("edges", "shares"))
        x = Axis.covering([*edges, 0], "Predicted less observed")
        plot = Plot(x, Axis.proportions([0, *shares], f"Share of the {self.run.noun}s"))
        bars = (
            [(left, 0), (left, share), (right, share), (right, 0)]
            for (left, right), share in zip(pairwise(edges), shares, strict=True)
        )
        note = html.aside("The farthest 1% are not drawn.")
        return html.figure("The errors", plot.draw(plot.lines(bars), x.vline(0, "rule")), note)

    def _horizons(self) -> Iterator[Content]:
        horizons = self.summary["test_by_horizon"]
        names = list(self.summary["test_baselines"])
        curves: list[Curve] = [
            ("The model", [(int(key), each["mae"]) for key, each in horizons.items()])
        ]
        for name in names:
            known = {key: each["baselines"].get(name) for key, each in horizons.items()}
            points = [(float(key), each["mae"]) for key, each in known.items() if each]
            curves.append((baselines.HEADERS[name], points))
        errors = [0, *(y for _, points in curves for _, y in points)]
        plot = Plot(Axis.integers(max(map(int, horizons)), "Horizon"), Axis.covering(errors, "MAE"))
        yield html.figure("The error at each horizon", plot.draw_curves(curves))
        own = ("mae", *self.site_columns)
        rows = (
            [
                key,
                *(format_score(name, each[name]) for name in own),
                *baselines.baseline_cells(self.run, each["baselines"], names),
            ]
            for key, each in horizons.items()
        )
        others = (f"{baselines.HEADERS[name]}, MAE" for name in names)
        yield html.table(["Horizon", "MAE", *self.site_columns.values(), *others], rows)
