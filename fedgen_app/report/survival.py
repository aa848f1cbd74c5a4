"""This module holds all that reports and comparisons say about times to an event."""

from collections.abc import Iterator

from fedgen_app.common.metrics import format_quantity
from fedgen_app.report import html
from fedgen_app.report.axes import Axis, legend, legend_dot, legend_line
from fedgen_app.report.html import Content, percent
from fedgen_app.report.plots import Plot, Point
from fedgen_app.report.stored import Record
from fedgen_app.report.task_report import TaskReport

QUESTION = "Can its probabilities be trusted?"
MIN_EVENTS = 30  # for a verdict
MAX_GAP = 0.08  # between a risk group's predicted and observed survival, on average over time


class SurvivalReport(TaskReport):
    section_title = "Risk groups"
    loss_name = "Deviance"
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

    def score_notes(self) -> Iterator[Content]:
        summary = self.summary
        score, baseline = summary["test_integrated_brier"], summary["test_baseline_brier"]
        events = "Some sites have too few of them to send their times (data.min-count). "
        if summary["test_events"] is not None:
            events = f"About {summary['test_events']:,} of them had the event. "
        against = f"against {baseline:.3f} for one curve for all"
        yield html.p(events, f"Its integrated Brier score is {score:.3f}, {against}.")
        if (summary["test_c_index_interval"] or [1])[0] <= 0.5:
            yield html.p(html.strong("These rows do not show that it ranks better than guessing."))

    def calibration_answer(self) -> Content:
        if not (groups := self._groups):
            return None
        gaps = [
            sum(each["predicted"]) / len(each["times"]) - sum(each["observed"]) / len(each["times"])
            for each in groups.values()
        ]
        verdict = "On the test rows, yes."
        if (self.summary["test_events"] or 0) < MIN_EVENTS:
            verdict = "These test rows have too few events to tell."
        elif max(map(abs, gaps)) > MAX_GAP:
            name, gap = max(zip(groups, gaps, strict=True), key=lambda each: abs(each[1]))
            side = "high" if gap > 0 else "low"
            verdict = f"On the test rows, survival at {name.lower()} risk is predicted too {side}."
        at = (min(len(each["times"]) for each in groups.values()) - 1) // 2
        time = format_quantity(next(iter(groups.values()))["times"][at])
        rows = (
            [name, percent(each["predicted"][at]), percent(each["observed"][at])]
            for name, each in groups.items()
        )
        table = html.table(["Risk", f"Predicted survival to {time}", "Observed"], rows)
        return html.answer(QUESTION, html.p(html.strong(verdict)), table)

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
        if not (groups := self._groups):
            return
        yield html.p(f"Each group is a third of {self.scope}, by predicted risk.")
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
        figure = html.figure(
            "Kaplan-Meier curves", plot.draw(marks), legend(keys), note if count > 1 else None
        )
        yield html.tag("div", figure, class_="tall")
        rows = ([name, f"{each['rows']:,}", f"{each['events']:,}"] for name, each in groups.items())
        yield html.table(["Risk", f"{self.run.noun.title()}s", "Events"], rows)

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
