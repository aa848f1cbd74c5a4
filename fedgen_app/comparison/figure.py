"""The figure plots a comparison's scores: as lines over a numeric sweep, and otherwise as dots."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedgen_app.comparison.plan import HELD_OUT
from fedgen_app.comparison.table import Row, describe_scope, selection_rule

MARKERS = "osD^vP*X<>h"  # so that strategies differ in black and white too
WIDTH, MAX_HEIGHT, MAX_LABEL_LENGTH = 8, 60, 48
STYLE: Any = {
    "text.parse_math": False,  # a name with dollar signs is text
    "svg.fonttype": "none",
    "svg.hashsalt": "fedgen",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
}


@contextmanager
def plot_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG has the text itself
        yield


def render_figure(rows: Sequence[Row]) -> dict[str, bytes]:
    """Return the encoded figure for each file suffix."""
    with plot_style():
        as_lines = _is_numeric_sweep(rows)
        height = 4.5 if as_lines else min(1.8 + 0.25 * len(rows), MAX_HEIGHT)
        figure = Figure((WIDTH, height), layout="constrained")
        axes = figure.subplots()
        metric = rows[0].metric
        label = f"{metric.title} {describe_scope(rows)}{', %' * metric.in_percent}"
        if as_lines:
            draw_lines(axes, rows)
            axes.set_ylabel(label)
        else:
            draw_dots(axes, rows)
            axes.set_xlabel(label)
        if rows[0].case:
            figure.legend(loc="outside right center")
        figure.suptitle(f"Mean and standard deviation over seeds\n{selection_rule(rows)}", size=10)
        return {suffix: _encode(figure, suffix) for suffix in ("png", "svg")}


def draw_lines(axes: Axes, rows: Sequence[Row]) -> None:
    """Space the swept values evenly, which suits a geometric series as well as a linear one."""
    [key] = rows[0].case
    values = sorted(dict.fromkeys(row.case[key] for row in rows), key=float)
    for style, series in _by_strategy(rows):
        points = sorted((values.index(row.case[key]), *_plotted(row)) for row in series)
        positions, means, sds = zip(*points, strict=True)
        axes.errorbar(positions, means, sds, **style)
    axes.set_xticks(range(len(values)), values)
    axes.set_xlabel(key)


def draw_dots(axes: Axes, rows: Sequence[Row]) -> None:
    """Draw a band of dots for each case or, without cases, for each strategy."""

    def band(row: Row) -> str:
        return ", ".join(row.case.values()) or row.strategy

    bands, groups = list(dict.fromkeys(map(band, rows))), _by_strategy(rows)
    for index, (style, series) in enumerate(groups):
        shift = 0.8 * ((index + 0.5) / len(groups) - 0.5) if rows[0].case else 0
        means, sds = zip(*map(_plotted, series), strict=True)
        positions = [bands.index(band(row)) + shift for row in series]
        axes.errorbar(means, positions, xerr=sds, linestyle="", **style)
    for position in range(0, len(bands), 2):
        axes.axhspan(position - 0.5, position + 0.5, color="0.95", zorder=0)
    axes.set_yticks(range(len(bands)), list(map(_shorten, bands)))
    axes.set(ylim=(len(bands) - 0.5, -0.5), ylabel=", ".join(rows[0].case))
    axes.grid(visible=False, axis="y")


def series_style(index: int, label: str) -> dict[str, Any]:
    marker = MARKERS[index % len(MARKERS)]
    # A legend leaves out a label that starts with an underscore.
    return {"label": f" {_shorten(label)}", "color": f"C{index}", "marker": marker, "markersize": 5}


def _by_strategy(rows: Sequence[Row]) -> list[tuple[dict[str, Any], list[Row]]]:
    return [
        (series_style(index, name) | {"capsize": 2}, [row for row in rows if row.strategy == name])
        for index, name in enumerate(dict.fromkeys(row.strategy for row in rows))
    ]


def _plotted(row: Row) -> tuple[float, float]:
    mean, sd = row.mean_and_sd(row.score_name)
    factor = 100 if row.metric.in_percent else 1
    return math.nan if mean is None else factor * mean, factor * (sd or 0)


def _is_numeric_sweep(rows: Sequence[Row]) -> bool:
    if len(rows[0].case) != 1 or HELD_OUT in rows[0].case:
        return False
    try:
        return all(math.isfinite(float(value)) for row in rows for value in row.case.values())
    except ValueError:
        return False


def _shorten(text: str) -> str:
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= MAX_LABEL_LENGTH else f"…{text[-MAX_LABEL_LENGTH:]}"


def _encode(figure: Figure, suffix: str) -> bytes:
    stream = io.BytesIO()
    metadata = {"Date": None} if suffix == "svg" else {}
    figure.savefig(stream, format=suffix, dpi=130, metadata=metadata)
    return stream.getvalue()
