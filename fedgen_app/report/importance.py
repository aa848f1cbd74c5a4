"""This part of a report shows each feature's importance, and the leading ones' effects."""

from collections.abc import Iterator
from dataclasses import replace

from fedgen_app.common.formatting import pluralize
from fedgen_app.common.metrics import format_quantity
from fedgen_app.report import html
from fedgen_app.report.axes import Axis
from fedgen_app.report.html import Content
from fedgen_app.report.plots import Plot
from fedgen_app.report.row_plots import plot_bars
from fedgen_app.report.stored import Record, StoredRun

FEATURES_SHOWN, LEVELS_SHOWN = 12, 10
CONTRIBUTION = "Mean contribution"


def importance_section(run: StoredRun) -> Iterator[Content]:
    if not (found := run.summary.get("importance")):
        return
    sizes = [(html.name(name), size) for name, size in found["features"].items()]
    yield html.p(
        f"A feature's contribution is what it adds to {found['output']}, against a {run.noun} ",
        "with every feature at its training mean. It describes the model, and proves no cause. ",
        html.code("fedgen predict --explain"),
        f" gives it for each {run.noun}.",
    )
    shown = sizes[:FEATURES_SHOWN]
    axis = Axis.covering(
        [0, *(size for _, size in shown)], "Standard deviation of the contribution"
    )
    yield html.figure(f"Importance, over the training {run.noun}s", plot_bars(shown, axis))
    if len(sizes) > len(shown):
        rows = ([name, format_quantity(size)] for name, size in sizes)
        title = f"The importance of each of {pluralize(len(sizes), 'feature')}"
        yield html.details(title, html.table(["Feature", axis.title], rows))
    if shapes := found["shapes"]:
        bins = (each for shape in shapes.values() for each in shape["bins"])
        axis = Axis.covering([0, *(v for each in bins for v in each["contribution"])], CONTRIBUTION)
        yield html.cards(_card(name, each, found["classes"], axis) for name, each in shapes.items())
        yield html.aside("A site leaves out any range or value that too few of its rows have.")


def _card(name: str, shape: Record, classes: list[str] | None, axis: Axis) -> Content:
    ranges = [each for each in shape["bins"] if isinstance(each["value"], float)]
    ranges.sort(key=lambda each: each["value"])
    levels = [each for each in shape["bins"] if not isinstance(each["value"], float)]
    levels = sorted(levels, key=lambda each: -each["rows"])[:LEVELS_SHOWN]
    return html.figure(
        [html.name(name), (shape["of_last_value"] and ", by its last value") or None],
        ranges and _curves(ranges, classes, axis),
        levels and (_class_table(levels, classes) if classes else _bars(levels, axis)),
    )


def _curves(ranges: list[Record], classes: list[str] | None, axis: Axis) -> Content:
    plot = Plot(Axis.covering((each["value"] for each in ranges), "Value"), axis)
    curves = [
        [(each["value"], each["contribution"][index]) for each in ranges]
        for index in range(len(classes or [None]))
    ]
    if classes:
        return plot.draw_curves([*zip(map(html.name, classes), curves, strict=True)])
    return plot.draw(plot.hline(0), plot.lines(curves, "curve s0"), plot.dots(curves[0], "s0"))


def _bars(levels: list[Record], axis: Axis) -> Content:
    ranked = sorted(levels, key=lambda each: -each["contribution"][0])
    bars = [(_label(each), each["contribution"][0]) for each in ranked]
    return plot_bars(bars, replace(axis, ticks={at: axis.ticks[at] for at in [*axis.ticks][::2]}))


def _class_table(levels: list[Record], classes: list[str]) -> Content:
    rows = ([_label(each), *(f"{v:.2f}" for v in each["contribution"])] for each in levels)
    return html.table(["Value", *map(html.name, classes)], rows)


def _label(level: Record) -> Content:
    return html.name(level["value"]) if level["value"] else "empty or unknown"
