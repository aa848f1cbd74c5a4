"""Measure and correct how well probabilities match frequencies, from counts alone.

Two classes are recalibrated by logistic regression on the log-odds (Platt 1999), and more by one
temperature (Guo et al. 2017). A prior on "no change" keeps few validation rows from doing harm.
"""

from typing import Any

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.tasks.score_histograms import CENTRES, sigmoid

SLOPE_PRIOR, INTERCEPT_PRIOR = 0.2, 0.3  # standard deviations
MIN_SLOPE = 0.01  # the order of the scores is never reversed
SCALES = 2 ** np.arange(-4, 2.1, 0.25)  # of the logits, at which sites sum their loss
MAX_BINS, MIN_BIN_ROWS = 10, 20
MAX_STEPS = 50


def calibration_slope(others: Array, own: Array) -> float | None:
    """Return the slope of the outcome on the log-odds, or None if they separate the classes."""
    [negatives], [positives] = others.nonzero(), own.nonzero()
    if not (len(negatives) and len(positives)):
        return None
    if positives[0] >= negatives[-1] or negatives[0] >= positives[-1]:
        return None
    return float(_logistic_fit(others, own, np.zeros(2), np.zeros(2))[0])


def platt_scaling(others: Array, own: Array) -> tuple[float, float]:
    """Return the slope and the intercept that recalibrate the log-odds."""
    precisions = np.array([SLOPE_PRIOR, INTERCEPT_PRIOR]) ** -2
    slope, intercept = _logistic_fit(others, own, np.array([1.0, 0]), precisions)
    if slope < MIN_SLOPE:
        fixed = np.array([1e12, precisions[1]])
        slope, intercept = _logistic_fit(others, own, np.array([MIN_SLOPE, 0]), fixed)
    return float(slope), float(intercept)


def temperature_scale(losses: Array) -> float:
    """Return the best scale of the logits, given the summed loss at each of `SCALES`."""
    objective = losses + ((SCALES - 1) / SLOPE_PRIOR) ** 2 / 2
    best = int(objective.argmin())
    if best in (0, len(SCALES) - 1):
        return float(SCALES[best])
    bend, slope, _ = np.polyfit(SCALES[best - 1 : best + 2], objective[best - 1 : best + 2], 2)
    return float(-slope / (2 * bend))


def reliability(others: Array, own: Array, by_width: bool) -> list[dict[str, Any]]:
    """Return the mean probability and the observed frequency, in bins with equally many rows.

    With many classes most probabilities are near 0, so those bins are equal `by_width`.
    """
    rows, predicted = others + own, sigmoid(CENTRES)
    count = min(MAX_BINS, int(rows.sum()) // MIN_BIN_ROWS)
    if count < 2:
        return []
    positions = predicted if by_width else (rows.cumsum() - rows / 2) / rows.sum()
    bins = np.minimum(positions * count, count - 1).astype(np.int64)
    sums = (np.bincount(bins, each).tolist() for each in (rows, rows * predicted, own))
    return [
        {
            "rows": int(size),
            "predicted": round(expected / size, 4),
            "observed": round(seen / size, 4),
        }
        for size, expected, seen in zip(*sums, strict=True)
        if 2 * size >= MIN_BIN_ROWS
    ]


def _logistic_fit(others: Array, own: Array, prior: Array, precisions: Array) -> Array:
    """Fit a slope and an intercept by Newton's method, halving any step that raises the loss."""
    used = (others + own).nonzero()
    rows, hits = (others + own)[used], own[used]
    columns = np.stack([CENTRES[used], np.ones(len(rows))])

    def loss(line: Array) -> float:
        log_odds = line @ columns
        fit = rows @ np.logaddexp(0, log_odds) - hits @ log_odds
        return float(fit + precisions @ (line - prior) ** 2 / 2)

    line, current = prior, loss(prior)
    for _ in range(MAX_STEPS):
        fitted = sigmoid(line @ columns)
        gradient = columns @ (rows * fitted - hits) + precisions * (line - prior)
        hessian = columns * (rows * fitted * (1 - fitted)) @ columns.T + np.diag(precisions + 1e-9)
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 1e-8:
            break
        while (lower := loss(line - step)) > current:
            step /= 2
        line, current = line - step, lower
    return line
