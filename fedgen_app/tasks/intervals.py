"""Put intervals on a score between 0 and 1. They are symmetric in its log-odds."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

Interval = list[float]

CONFIDENCE, NEW_SITE_COVERAGE = 0.95, 0.9
NEAREST_TO_EDGE = 0.001  # a perfect score has infinite log-odds


def confidence_interval(score: float, variance: float, clusters: int | None = None) -> Interval:
    """Return the 95% interval, by Student's t if the variance comes from so many clusters."""
    quantile = (1 + CONFIDENCE) / 2
    factor = _student(quantile, clusters - 1) if clusters else NormalDist().inv_cdf(quantile)
    inside = _inside(score)
    return _around([score], factor * math.sqrt(variance) / (inside * (1 - inside)))


def jackknife_interval(score: float, without_each: Sequence[float]) -> Interval:
    """Return the 95% interval from the scores that leave out one cluster at a time."""
    count, mean = len(without_each), fmean(without_each)
    variance = (count - 1) / count * sum((each - mean) ** 2 for each in without_each)
    return confidence_interval(score, variance, count)


def prediction_interval(scores: Sequence[float]) -> Interval:
    """Return the range that holds one more such score nine times in ten."""
    count, spread = len(scores), stdev(map(_logit, scores))
    factor = _student((1 + NEW_SITE_COVERAGE) / 2, count - 1) * math.sqrt(1 + 1 / count)
    return _around(scores, factor * spread)


def _around(scores: Sequence[float], margin: float) -> Interval:
    centre, mean = fmean(map(_logit, scores)), fmean(scores)
    low, high = (0.5 + 0.5 * math.tanh((centre + each) / 2) for each in (-margin, margin))
    return [min(low, mean), 1.0 if high >= 1 - NEAREST_TO_EDGE else max(high, mean)]


def _student(quantile: float, degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, quantile))


def _inside(score: float) -> float:
    return min(max(score, NEAREST_TO_EDGE), 1 - NEAREST_TO_EDGE)


def _logit(score: float) -> float:
    return math.log(_inside(score) / (1 - _inside(score)))
