"""This module holds all that reports and comparisons say about times to an event."""

from collections.abc import Iterator
from statistics import fmean

from fedgen_app.common.formatting import format_score
from fedgen_app.common.metrics import format_quantity
from fedgen_app.report import baselines, html
from fedgen_app.report.axes import Axis, legend, legend_dot, legend_line
from fedgen_app.report.html import Content, Verdict, percent
from fedgen_app.report.plots import Plot, Point
from fedgen_app.report.stored import Record
from fedgen_app.report.task_report import TaskReport

MIN_EVENTS = 30  # for a verdict
MAX_GAP = 0.08  # between a risk group's predicted and observed survival, on average over time


class SurvivalReport(TaskReport):
    section_title = "Risk groups"
    loss_name = "Deviance"
    linear_model = "A proportional hazards model, with a piecewise constant baseline hazard"
    discrimination_metrics = ("c_index",)
    site_columns = {"c_index": "C-index"}
    comparison_columns = site_columns
    glossary = {
        "C-index": "Of two rows, the chance that the one with the earlier event has the higher "
        "risk. Guessing gets 0.5.",
        "Integrated Brier score": "The mean squared error of the survival probabilities over time, "
        "allowing for censoring. Lower is better.",
        "Kaplan-Meier curve": "The share without an event over time, allowing for censoring.",
        TaskReport.feature_metric: "How well that feature alone tells an event from censoring.",
    }

    def baseline_verdict(self) -> Verdict:
        summary, rival = self.summary, "one survival curve for all"
        if summary["test_baseline_brier"] is None:
            return Verdict("Not measured", "No site showed a baseline's errors.")
        if (summary["test_c_index_interval"] or [0])[0] <= 0.5:
            text = "These rows do not show that it ranks better than guessing."
            return Verdict("No", text, html.BAD)
        if summary["test_integrated_brier"] >= summary["test_baseline_brier"]:
            text = f"It ranks risks, but its probabilities do not beat {rival}."
            return Verdict("In part", text, html.WARN)
        return Verdict("Yes", f"It beats {rival}.", html.GOOD)

    def baseline_rows(self) -> list[baselines.Row]:
        if (baseline := self.summary["test_baseline_brier"]) is None:
            return []
        brier = f"{baseline:.3f}", f"{self.summary['test_integrated_brier']:.3f}"
        c_index = format_score("c_index", self.summary["test_c_index"])
        return [("C-index", "0.500", c_index), ("Integrated Brier score", *brier)]

    def output(self) -> Content:
        times = ", ".join(map(format_quantity, self.summary["survival_times"]))
        return f"A relative risk, a restricted mean survival time, and survival to {times}."

    def site_outcome(self, scores: Record) -> dict[str, str]:
        return {"Events": "-" if (events := scores.get("test_events")) is None else f"{events:,}"}

    def subgroup_cells(self, scores: Record) -> dict[str, str]:
        return {
            "Expected events": f"{scores['rows'] * scores['mean_predicted']:,.1f}",
            "Observed": f"{scores['rows'] * scores['mean_observed']:,.0f}",
            "Integrated Brier score": f"{scores['integrated_brier']:.3f}",
        }

    def calibration_verdict(self) -> Verdict:
        if not (groups := self._groups):
            return Verdict("Not measured", "No site showed the times of its events.")
        if (self.summary["test_events"] or 0) < MIN_EVENTS:
            return Verdict("Unclear", "The test rows have too few events to tell.", html.WARN)
        gaps = {n: fmean(each["predicted"]) - fmean(each["observed"]) for n, each in groups.items()}
        name = max(gaps, key=lambda name: abs(gaps[name]))
        if abs(gaps[name]) <= MAX_GAP:
            return Verdict("Yes", f"They are well calibrated on {self.run.scope}.", html.GOOD)
        side = "high" if gaps[name] > 0 else "low"
        text = f"On {self.run.scope}, survival at {name.lower()} risk is predicted too {side}."
        return Verdict("No", text, html.BAD)

    def calibration_notes(self) -> Content:
        if not (groups := self._groups):
            return None
        at = (min(len(each["times"]) for each in groups.values()) - 1) // 2
        time = format_quantity(next(iter(groups.values()))["times"][at])
        rows = (
            [f"{name} risk", percent(each["predicted"][at]), percent(each["observed"][at])]
            for name, each in groups.items()
        )
        return html.table([f"Survival to {time}", "Predicted", "Observed"], rows, "figures")

    def calibration_facts(self) -> dict[str, str]:
        keys = {"integrated_brier": "Integrated Brier score", "baseline_brier": "Without features"}
        scores = {name: self.summary[f"test_{key}"] for key, name in keys.items()}
        return {name: f"{score:.3f}" for name, score in scores.items() if score is not None}

    def calibration_section(self) -> Content:
        if not (scores := self.summary["test_brier_by_time"]):
            return None
        names = {"brier": "The model", "baseline": "One curve for all"}
        curves = [
            (text, [(each["time"], each[key]) for each in scores]) for key, text in names.items()
        ]
        y = Axis.covering([0, *(y for _, points in curves for _, y in points)], "Lower is better")
        plot = Plot(self._time_axis(scores[-1]["time"]), y)
        return html.figure("Brier score over time", plot.draw_curves(curves))

    def section(self) -> Iterator[Content]:
        if self.summary["test_integrated_brier"] is None:
            return
        events = "Some sites have too few events to send their times (data.min-count)."
        if self.summary["test_events"] is not None:
            events = f"About {self.summary['test_events']:,} of {self.run.scope} had the event."
        groups = self._groups
        yield html.p(
            events, " Each group is a third of them, by predicted risk." if groups else None
        )
        yield html.tag("div", self.calibration_figure(), class_="tall")
        rows = [[name, f"{each['rows']:,}", f"{each['events']:,}"] for name, each in groups.items()]
        yield rows and html.table(["Risk", f"{self.run.noun.title()}s", "Events"], rows)

    def calibration_figure(self) -> Content:
        if not (groups := self._groups):
            return None
        last = max(each["curve"][-1][0] for each in groups.values())
        lowest = min(min(each["curve"][-1][1], *each["predicted"]) for each in groups.values())
        plot = Plot(self._time_axis(last), Axis.proportions([lowest, 1], "Without an event"))
        marks, keys = [], []
        for style, (name, each) in zip(("s2", "s0", "s1"), groups.items(), strict=False):
            predicted = zip(each["times"], each["predicted"], strict=True)
            marks += [
                plot.lines([_steps(each)], f"curve {style}"),
                plot.dots(predicted, f"faint {style}"),
            ]
            keys.append((legend_line(f"curve {style}"), f"{name} risk"))
        keys.append((legend_dot("faint plain", 2.5), "Predicted"))
        count = self.run.settings.data.min_count
        note = html.aside(
            f"Times leave a site only as the mean of {count} or more, so the steps are coarse. A ",
            f"site with under {count} events rounds their number at random.",
        )
        return html.figure(
            "Kaplan-Meier curves", plot.draw(marks), legend(keys), note if count > 1 else None
        )

    @property
    def _groups(self) -> dict[str, Record]:
        groups = self.summary["test_risk_groups"] or {}
        return {name: each for name, each in groups.items() if each["times"]}

    def _time_axis(self, last: float) -> Axis:
        return Axis.covering([0, last], self.run.settings.data.duration or "")


def _steps(group: Record) -> list[Point]:
    points = [(0.0, 1.0)]
    for time, share in group["curve"]:
        points += [(time, points[-1][1]), (time, share)]
    return points
