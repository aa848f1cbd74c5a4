"""Put intervals on a score. They are symmetric on a scale that takes its limits to infinity."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev
from typing import TypeVar, cast

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.common.metrics import PROPORTION, Metric

Interval = list[float]
Counts = TypeVar("Counts")

CONFIDENCE, NEW_SITE_COVERAGE = 0.95, 0.9
Z_95 = 1.96  # standard errors on each side of a 95% interval
NEAREST_TO_EDGE, TINY = 0.001, 1e-12  # a perfect score has infinite log-odds
MAX_LOG, RUNS = 50, 3
MIN_SITES_RESAMPLED, MAX_BLOCKS = 3, 20


def confidence_interval(
    score: float, variance: float, clusters: int | None = None, metric: Metric = PROPORTION
) -> Interval:
    """Return the 95% interval, by Student's t if the variance comes from so many clusters."""
    quantile = (1 + CONFIDENCE) / 2
    factor = student(quantile, clusters - 1) if clusters else NormalDist().inv_cdf(quantile)
    steepness = sum(1 / gap for gap in _gaps(score, metric))
    return _around([score], factor * math.sqrt(variance) * steepness, metric)


def jackknife_interval(
    score: float, without_each: Sequence[float], metric: Metric = PROPORTION
) -> Interval:
    """Return the 95% interval from the scores that leave out one cluster at a time."""
    count, mean = len(without_each), fmean(without_each)
    variance = (count - 1) / count * sum((each - mean) ** 2 for each in without_each)
    return confidence_interval(score, variance, count, metric)


def widen_over_sites(
    interval: Interval,
    score: float,
    without_each: Sequence[float | None],
    metric: Metric = PROPORTION,
) -> Interval | None:
    """Return an interval that covers the jackknife's over sites too, or None if they are too few.

    A few sites can agree by chance, so the jackknife alone could be too narrow.
    """
    if len(without_each) < MIN_SITES_RESAMPLED or None in without_each:
        return None
    low, high = jackknife_interval(score, cast(Sequence[float], without_each), metric)
    return [min(low, interval[0]), max(high, interval[1])]


def without_each_block(sites: Sequence[Counts]) -> list[list[Counts]]:
    """Leave out one site at a time or, of many sites, one block. Too few give nothing."""
    if (blocks := min(len(sites), MAX_BLOCKS)) < MIN_SITES_RESAMPLED:
        return []
    return [[s for at, s in enumerate(sites) if at % blocks != block] for block in range(blocks)]


def cluster_codes(clusters: Array | None, rows: int) -> Array:
    """Number the rows' clusters. A single one shows no variance, so it is cut into a few runs."""
    if clusters is None:
        return np.arange(rows)
    codes = np.unique_inverse(clusters)[1]
    return codes if codes.any() else np.arange(rows) * min(RUNS, rows) // max(rows, 1)


def prediction_interval(scores: Sequence[float], metric: Metric = PROPORTION) -> Interval:
    """Return the range that holds one more such score nine times in ten."""
    count, spread = len(scores), stdev(_link(each, metric) for each in scores)
    factor = student((1 + NEW_SITE_COVERAGE) / 2, count - 1) * math.sqrt(1 + 1 / count)
    return _around(scores, factor * spread, metric)


def format_interval(score: float, interval: Interval, metric: Metric) -> str:
    return "{} (95% interval {} to {})".format(*map(metric.format, [score, *interval]))


def student(quantile: float, degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, quantile))


def _around(scores: Sequence[float], margin: float, metric: Metric) -> Interval:
    centre, mean = fmean(_link(each, metric) for each in scores), fmean(scores)
    low, high = (_unlink(centre + each, metric) for each in (-margin, margin))
    return [
        min(low, mean),
        metric.high if high >= metric.high - NEAREST_TO_EDGE else max(high, mean),
    ]


def _gaps(score: float, metric: Metric) -> tuple[float, float]:
    """Return how far the score is from each limit."""
    nearest = NEAREST_TO_EDGE if math.isfinite(metric.high - metric.low) else TINY
    inside = min(max(score, metric.low + nearest), metric.high - nearest)
    return inside - metric.low, metric.high - inside


def _link(score: float, metric: Metric) -> float:
    above, below = (math.log(gap) if math.isfinite(gap) else 0 for gap in _gaps(score, metric))
    return above - below


def _unlink(value: float, metric: Metric) -> float:
    if math.isinf(metric.high):
        return metric.low + math.exp(min(value, MAX_LOG))
    if math.isinf(metric.low):
        return metric.high - math.exp(min(-value, MAX_LOG))
    return 0.5 + 0.5 * math.tanh(value / 2)
