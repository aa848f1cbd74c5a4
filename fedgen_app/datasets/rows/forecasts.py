"""Find what a forecast knows at the end of its window: the naive forecasts, and the time of day."""

import numpy as np

from fedgen_app.common.arrays import Array, Indices
from fedgen_app.datasets.rows.label_values import Labels, has_label
from fedgen_app.datasets.table import DAY

CYCLES = (DAY, 7 * DAY, 365.25 * DAY)
HARMONICS = 3


def usual_season(interval: float) -> int:
    """Return the readings in the shortest of a day, a week and a year that holds several."""
    return next((round(each / interval) for each in CYCLES if each / interval > 1.5), 0)


def naive_forecasts(
    labels: Labels,
    starts: Indices,
    ends: Indices,
    firsts: Indices,
    horizons: list[int],
    season: int,
) -> Array:
    """Return persistence and the seasonal naive forecast, as `[windows, 2, horizons]`.

    `labels` are in order of time. Each window has its first and last row, and its stretch's first.
    """
    latest = np.maximum.accumulate(np.where(has_label(labels), np.arange(len(labels)), -1))[ends]
    ahead = np.array(horizons)
    seasonal = ends[:, None] + ahead + season * (-ahead // season)
    rows = np.stack([np.broadcast_to(latest[:, None], seasonal.shape), seasonal], axis=1)
    exists = rows >= np.column_stack([starts, firsts])[..., None]
    return np.where(
        exists, labels.reshape(-1)[rows.clip(min=0)], "" if labels.ndim == 1 else np.nan
    )


def clock(seconds: Array) -> Array:
    """Return the phase in the day and in the week, each as a few Fourier terms."""
    angles = np.hstack(
        [
            np.outer(seconds % each / each, 2 * np.pi * np.arange(1, HARMONICS + 1))
            for each in CYCLES[:2]
        ]
    )
    return np.hstack([np.sin(angles), np.cos(angles)]).round(9)
