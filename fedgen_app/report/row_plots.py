"""These plots have one row per name: estimates with error bars, or states over rounds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, starmap

from fedgen_app.common.formatting import format_score
from fedgen_app.common.metrics import format_quantity, metric_of
from fedgen_app.report.axes import Axis, drawing_area, legend, legend_dot, legend_line
from fedgen_app.report.html import Content, aside, tag
from fedgen_app.report.plots import Plot

MAX_ROWS = 30
EXTREMES = 4  # rows shown at each end when there are too many
DENSE_ROWS = 200  # with more, the error bars overlap and are drawn paler
Reference = tuple[str, float]  # the label and value of a dashed line
Timeline = tuple[Content, Sequence[str], str]  # label, each round's state, closing text


@dataclass(frozen=True)
class Estimate:
    label: Content
    value: float
    low: float
    high: float
    css: str = ""
    metric: str = ""  # which decides how the value is written
    other: float | None = None  # a second value, drawn hollow


def axis_for(estimates: Iterable[Estimate], title: str, *other_values: float) -> Axis:
    estimates = list(estimates)
    limits = [limit for each in estimates for limit in (each.low, each.high)]
    metric = metric_of(estimates[0].metric if estimates else "")
    return Axis.of_metric([*limits, *other_values], title, metric)


def plot_intervals(estimates: Iterable[Estimate], axis: Axis, mark: float | None = None) -> Content:
    def row(each: Estimate) -> Content:
        ends = {"x1": axis.at(each.low), "x2": axis.at(each.high), "y1": "50%", "y2": "50%"}
        marks = [
            map(axis.vline, axis.ticks),
            None if mark is None else axis.vline(mark, "rule"),
            tag("line", **ends, class_=f"bar {each.css}"),
            None
            if each.other is None
            else tag("circle", cx=axis.at(each.other), cy="50%", r=3.5, class_="hollow plain"),
            tag("circle", cx=axis.at(each.value), cy="50%", r=4, class_=each.css),
        ]
        return _row(each.label, marks, format_score(each.metric, each.value))

    return [*map(row, estimates), _footer(axis)]


def plot_bars(bars: Iterable[tuple[Content, float]], axis: Axis) -> Content:
    """Draw each value as a bar from zero, which the axis must cover."""

    digits = 3 - math.ceil(math.log10(axis.high - axis.low))

    def row(label: Content, value: float) -> Content:
        low, high = sorted(map(axis.position, (0, value)))
        bar = tag(
            "rect", x=f"{low:g}%", y="20%", width=f"{high - low:g}%", height="60%", class_="shade2"
        )
        text = format_quantity(float(f"{round(value, digits):.3g}") + 0.0)
        return _row(label, [map(axis.vline, axis.ticks), bar, axis.vline(0, "rule")], text)

    return [*starmap(row, bars), _footer(axis)]


def plot_sites(
    estimates: Iterable[Estimate], axis: Axis, reference: Reference, labels: Mapping[str, str]
) -> Content:
    """Plot sites in ascending order, or many as one curve. `labels` is the legend, by `css`."""
    ranked = sorted(estimates, key=lambda each: each.value)
    present, (title, level) = {each.css for each in ranked}, reference
    dots = [(legend_dot(css), text) for css, text in labels.items() if css in present]
    keys = legend(
        [*dots, (legend_line("rule"), f"{title}, {format_score(ranked[0].metric, level)}")]
    )
    if len(ranked) <= MAX_ROWS:
        return plot_intervals(ranked, axis, level), keys
    plot = Plot(Axis.integers(len(ranked), "Sites, from the lowest to the highest"), axis)
    ranks = list(enumerate(ranked, 1))
    intervals = ([(rank, each.low), (rank, each.high)] for rank, each in ranks)
    bars = plot.lines(intervals, "haze" if len(ranked) > DENSE_ROWS else "faint")
    plain = plot.dots(((rank, each.value) for rank, each in ranks if not each.css), "fine")
    styled = [plot.dot((rank, each.value), each.css, 3) for rank, each in ranks if each.css]
    return [
        (plot.draw(bars, plain, styled, plot.hline(level)), keys),
        aside(f"The {EXTREMES} lowest and the {EXTREMES} highest of {len(ranked):,}:"),
        plot_intervals(ranked[:EXTREMES] + ranked[-EXTREMES:], axis, level),
    ]


def plot_timelines(timelines: Sequence[Timeline], labels: Mapping[str, str]) -> Content:
    """Draw each timeline as a strip of states. `labels` is the legend, by state."""
    axis = Axis.integers(len(timelines[0][1]), "Round")

    def strip(states: Sequence[str]) -> Iterable[Content]:
        start = 0.5
        for state, repeats in groupby(states):
            end = start + len(list(repeats))
            x, width = axis.at(start), f"{axis.position(end) - axis.position(start):g}%"
            yield state and tag("rect", x=x, y="15%", width=width, height="70%", class_=state)
            start = end

    keys = [(tag("rect", width="100%", height="100%", class_=css), labels[css]) for css in labels]
    rows = [_row(label, strip(states), text) for label, states, text in timelines]
    return rows, _footer(axis), legend(keys)


def _row(label: Content, marks: Content, value: str) -> Content:
    return tag("div", tag("span", label), drawing_area(marks), tag("span", value), class_="row")


def _footer(axis: Axis) -> Content:
    return _row(None, axis.labels("0"), ""), tag("div", axis.title, class_="axis")
