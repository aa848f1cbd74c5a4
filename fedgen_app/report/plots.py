"""A plot draws points and curves on two axes. A `css` argument names styles in `style.py`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fedgen_app.common.metrics import Metric
from fedgen_app.report.axes import Axis, drawing_area, legend, legend_line
from fedgen_app.report.html import Content, tag

Point = tuple[float, float]
Curve = tuple[Content, list[Point]]  # label and points

MAX_CURVES = 8  # that the style sheet distinguishes, by colour and by dashes
MAX_MARKED_POINTS = 30  # a longer curve gets no markers


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis

    def draw(self, *marks: Content) -> Content:
        """Return the whole plot: the marks, with a grid, tick labels and axis titles."""
        grid: list[Content] = []
        for value, text in self.y.ticks.items():
            label = tag("text", text, x=-8, y=self._top(value), dy=".35em", text_anchor="end")
            grid += [self.hline(value, "grid"), label]
        grid += [*map(self.x.vline, self.x.ticks), *self.x.labels("100%")]
        area = drawing_area(grid, marks, alt=f"{self.y.title}, against: {self.x.title}")
        x_title, y_title = (tag("div", axis.title, class_="axis") for axis in (self.x, self.y))
        return tag("div", y_title, area, x_title, class_="plot")

    def hline(self, value: float, css: str = "rule") -> Content:
        return tag("line", x2="100%", y1=self._top(value), y2=self._top(value), class_=css)

    def dot(self, point: Point, css: str = "", radius: float = 4, tooltip: str = "") -> Content:
        x, y = self.x.at(point[0]), self._top(point[1])
        return tag("circle", tooltip and tag("title", tooltip), cx=x, cy=y, r=radius, class_=css)

    def label(self, point: Point, text: str) -> Content:
        return tag("text", text, x=self.x.at(point[0]), y=self._top(point[1]), dx=7, dy=-5)

    def dots(self, points: Iterable[Point], css: str = "") -> Content:
        """Draw any number of points as one element."""
        return _path("".join(f"M{self._xy(point)}h.01" for point in points), f"dots {css}")

    def lines(self, lines: Iterable[Sequence[Point]], css: str = "") -> Content:
        return _path("".join(f"M{' '.join(map(self._xy, line))}" for line in lines), css)

    def draw_curves(self, curves: Sequence[Curve]) -> Content:
        marks, keys = [], []
        for index, (label, points) in enumerate(curves[:MAX_CURVES]):
            marks.append(self.lines([points], f"curve s{index}"))
            if len(points) <= MAX_MARKED_POINTS:
                marks.append(self.dots(points, f"s{index}"))
            keys.append((legend_line(f"curve s{index}"), label))
        return self.draw(marks), legend(keys)

    def _top(self, value: float) -> str:
        return f"{100 - self.y.position(value):g}%"

    def _xy(self, point: Point) -> str:
        return f"{self.x.position(point[0]):g},{100 - self.y.position(point[1]):g}"


def plot_rounds(curves: Sequence[Curve], title: str, metric: Metric | None = None) -> Content:
    """Plot curves against the round, or return None if all are empty."""
    if not (curves := [curve for curve in curves if curve[1]][:MAX_CURVES]):
        return None
    rounds, values = zip(*(point for _, points in curves for point in points), strict=True)
    y = Axis.of_metric(values, title, metric) if metric else Axis.from_zero(values, title)
    return Plot(Axis.integers(int(max(rounds)), "Round"), y).draw_curves(curves)


def _path(commands: str, css: str) -> Content:
    """Put a path on a stretched canvas of its own, since SVG paths take no percentages."""
    path = tag("path", d=commands, class_=css)
    return commands and tag("svg", path, viewBox="0 0 100 100", preserveAspectRatio="none")
