"""Every plot is built from these axes, legends and drawing areas.

Positions are percentages and the font size is fixed, so a plot fits a phone with its labels still
legible. A plotting library's SVG would shrink its text too, and add seconds to every run.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from fedgen_app.common.metrics import Metric
from fedgen_app.report.html import Content, tag

MAX_TICKS = 5  # whose labels fit side by side on a phone
SUFFIXES = ("", "k", "M", "G", "T")
EPSILON = 1e-9  # absorbs rounding error before a floor or ceiling


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""

    @classmethod
    def proportions(cls, values: Iterable[float], title: str = "", spec: str = ".0%") -> Self:
        """Cover values from 0 to 1 with an axis that is at least 0.02 wide."""
        low, high = _finite_range(values)
        low, high = max(min(low, 0.98), 0), min(max(high, low + 0.02), 1)
        return cls._rounded(low, high, 0.01, spec, title)

    @classmethod
    def from_zero(cls, values: Iterable[float], title: str, unit: float = 1e-6) -> Self:
        return cls._rounded(0, max(_finite_range(values)[1], unit), unit, ",.4g", title)

    @classmethod
    def covering(cls, values: Iterable[float], title: str) -> Self:
        """Cover any values. Thousands and more get a suffix, so that the labels fit."""
        low, high = _finite_range(values)
        size = max(abs(low), abs(high)) or 1
        axis = cls._rounded(low, max(high, low + size / 100), size * 1e-6, "g", title)
        power = min(int(math.log10(max(size, 1)) // 3), len(SUFFIXES) - 1) * (size >= 1e4)
        labels = {at: f"{at / 1000**power:g}{SUFFIXES[power] if at else ''}" for at in axis.ticks}
        return cls(axis.low, axis.high, labels, title)

    @classmethod
    def of_metric(cls, values: Iterable[float], title: str, metric: Metric) -> Self:
        if (metric.low, metric.high) != (0, 1):
            return cls.covering(values, title)
        return cls.proportions(values, title, ".0%" if metric.in_percent else ".2f")

    @classmethod
    def integers(cls, last: int, title: str) -> Self:
        """Give each integer from 1 to `last` a slot of equal width."""
        step = round(next(each for each in _tick_steps(last, 1) if last // each < MAX_TICKS))
        ticks = ([1] if step > 2 else []) + list(range(step, last + 1, step))
        return cls(0.5, last + 0.5, {tick: f"{tick:,}" for tick in ticks}, title)

    @classmethod
    def _rounded(cls, low: float, high: float, unit: float, spec: str, title: str) -> Self:
        for step in _tick_steps(high - low, unit):
            indices = range(math.floor(low / step + EPSILON), math.ceil(high / step - EPSILON) + 1)
            if len(indices) <= MAX_TICKS:
                break
        ticks = {each * step: format(each * step, spec) for each in indices}
        return cls(min(ticks), max(ticks), ticks, title)

    def position(self, value: float) -> float:
        """Return the value's distance from the low end, in percent."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)

    def at(self, value: float) -> str:
        return f"{self.position(value):g}%"

    def vline(self, value: float, css: str = "grid") -> Content:
        return tag("line", x1=self.at(value), x2=self.at(value), y2="100%", class_=css)

    def labels(self, y: str) -> Iterator[Content]:
        for value, text in self.ticks.items():
            yield tag("text", text, x=self.at(value), y=y, dy="1.25em", text_anchor="middle")


def drawing_area(*marks: Content, alt: str = "") -> Content:
    """Wrap SVG marks. Without `alt` they repeat the text nearby, so screen readers skip them."""
    aria = {"role": "img", "aria_label": alt} if alt else {"aria_hidden": "true"}
    return tag("div", tag("svg", marks, **aria), class_="area")


def legend(keys: Iterable[tuple[Content, Content]]) -> Content:
    entries = (tag("span", tag("svg", mark, aria_hidden="true"), text) for mark, text in keys)
    return tag("div", entries, class_="legend")


def legend_dot(css: str = "", radius: float = 4) -> Content:
    return tag("circle", cx="50%", cy="50%", r=radius, class_=css)


def legend_line(css: str) -> Content:
    return tag("line", x2="100%", y1="50%", y2="50%", class_=css)


def _finite_range(values: Iterable[float]) -> tuple[float, float]:
    finite = list(filter(math.isfinite, values)) or [0]
    return min(finite), max(finite)


def _tick_steps(span: float, unit: float) -> list[float]:
    """Return round multiples of `unit`, from the finest that may fit the span to one that must."""
    power = 10.0 ** math.floor(math.log10(max(span / MAX_TICKS, unit)) + EPSILON)
    return [power * each for each in (1, 2, 2.5, 5, 10, 20, 50) if each != 2.5 or power > unit]
