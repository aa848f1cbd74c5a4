"""A comparison's accuracies as a picture: lines over a numeric sweep, and otherwise dots."""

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
from fedgen_app.comparison.table import Row, tested_on

MARKERS = "osD^vP*X<>h"  # so that print without colour tells strategies apart
WIDTH, TALLEST, LONGEST_LABEL = 8, 60, 48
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
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG has the text itself
        yield


def pictures(rows: Sequence[Row]) -> dict[str, bytes]:
    """By file type."""
    with styled():
        as_lines = _is_numeric_sweep(rows)
        height = 4.5 if as_lines else min(1.8 + 0.25 * len(rows), TALLEST)
        figure = Figure((WIDTH, height), layout="constrained")
        axes, label = figure.subplots(), f"Accuracy {tested_on(rows)}, %"
        if as_lines:
            draw_lines(axes, rows)
            axes.set_ylabel(label)
        else:
            draw_dots(axes, rows)
            axes.set_xlabel(label)
        if rows[0].case:
            figure.legend(loc="outside right center")
        figure.suptitle("Last round's model: mean and standard deviation over seeds", size=10)
        return {kind: _encoded(figure, kind) for kind in ("png", "svg")}


def draw_lines(axes: Axes, rows: Sequence[Row]) -> None:
    """The values are evenly spaced, which suits a doubling as well as a count from zero."""
    [key] = rows[0].case
    values = sorted(dict.fromkeys(row.case[key] for row in rows), key=float)
    for look, own in _by_strategy(rows):
        points = sorted((values.index(row.case[key]), *_percent(row)) for row in own)
        places, means, spreads = zip(*points, strict=True)
        axes.errorbar(places, means, spreads, **look)
    axes.set_xticks(range(len(values)), values)
    axes.set_xlabel(key)


def draw_dots(axes: Axes, rows: Sequence[Row]) -> None:
    """A band for each case, or without cases for each strategy."""

    def band(row: Row) -> str:
        return ", ".join(row.case.values()) or row.strategy

    bands, groups = list(dict.fromkeys(map(band, rows))), _by_strategy(rows)
    for number, (look, own) in enumerate(groups):
        shift = 0.8 * ((number + 0.5) / len(groups) - 0.5) if rows[0].case else 0
        means, spreads = zip(*map(_percent, own), strict=True)
        places = [bands.index(band(row)) + shift for row in own]
        axes.errorbar(means, places, xerr=spreads, linestyle="", **look)
    for place in range(0, len(bands), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
    axes.set_yticks(range(len(bands)), list(map(_short, bands)))
    axes.set(ylim=(len(bands) - 0.5, -0.5), ylabel=", ".join(rows[0].case))
    axes.grid(visible=False, axis="y")


def look_of(number: int, label: str) -> dict[str, Any]:
    marker = MARKERS[number % len(MARKERS)]
    # A legend leaves out a label that starts with an underscore.
    return {"label": f" {_short(label)}", "color": f"C{number}", "marker": marker, "markersize": 5}


def _by_strategy(rows: Sequence[Row]) -> list[tuple[dict[str, Any], list[Row]]]:
    return [
        (look_of(number, name) | {"capsize": 2}, [row for row in rows if row.strategy == name])
        for number, name in enumerate(dict.fromkeys(row.strategy for row in rows))
    ]


def _percent(row: Row) -> tuple[float, float]:
    mean, spread = row.mean_and_spread("accuracy")
    return math.nan if mean is None else 100 * mean, 100 * (spread or 0)


def _is_numeric_sweep(rows: Sequence[Row]) -> bool:
    if len(rows[0].case) != 1 or HELD_OUT in rows[0].case:
        return False
    try:
        return all(math.isfinite(float(value)) for row in rows for value in row.case.values())
    except ValueError:
        return False


def _short(text: str) -> str:
    text = "".join(each if each.isprintable() else " " for each in text)
    return text if len(text) <= LONGEST_LABEL else f"…{text[-LONGEST_LABEL:]}"


def _encoded(figure: Figure, kind: str) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, dpi=130, metadata={"Date": None} if kind == "svg" else {})
    return stream.getvalue()
