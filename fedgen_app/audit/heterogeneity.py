"""Whether figures differ by more than their errors allow: Cochran's Q, with the spread of
DerSimonian and Laird (1986)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri, chndtrinc, fdtrc

from fedgen_app.audit.sample import Array, ratio, starts_of, sum_by


@dataclass(frozen=True)
class Test:
    chance: float  # of so large a difference, were there none
    spread: float  # a standard deviation, less what chance gives


@dataclass(frozen=True)
class Effects:
    """A figure for each unit. Only units of one set are compared."""

    values: Array
    weights: Array  # the inverses of their variances, or 0 where there is no value
    sets: Array
    borrowed: float = 0  # a part of Q that other fitted effects have taken over

    def deviations(self, values: Array) -> Array:
        totals = sum_by(self.sets, self.weights)
        return values - ratio(sum_by(self.sets, values * self.weights), totals)[self.sets]

    def relative(self) -> "Effects":
        """As shares of their mean."""
        mean = ratio(self.values @ self.weights, self.weights.sum())
        return Effects(ratio(self.values, abs(mean)), self.weights * mean**2, self.sets)

    def differ(self, freedom: float) -> Test:
        """`freedom` is that of the variances, where they had to be estimated."""
        totals, count = sum_by(self.sets, self.weights), self._comparisons
        if count < 1:
            return Test(1, 0)
        statistic = float(self.weights @ np.square(self.deviations(self.values))) + self.borrowed
        reach = (totals - ratio(sum_by(self.sets, np.square(self.weights)), totals)).sum()
        return Test(_tail(statistic, count, freedom), math.sqrt(max(statistic - count, 0) / reach))

    def trend(self, freedom: float) -> Test:
        """Whether they rise or fall from each set's first unit to its last."""
        counts = np.bincount(self.sets)
        steps = np.arange(len(self.sets)) - starts_of(counts)[self.sets] + 0.5
        slope, precision = self.slope_on(steps / counts[self.sets])
        return Test(_tail(slope**2 * precision, 1, freedom), abs(slope) / math.sqrt(12))

    def slope_on(self, causes: Array) -> tuple[float, float]:
        """Also the inverse of its variance."""
        causes = self.deviations(causes)
        precision = float(self.weights @ np.square(causes))
        if precision < 1e-9:
            return 0, 0
        return float(self.weights @ (causes * self.values)) / precision, precision

    def fail_to_follow(self, causes: Array, expected: float) -> bool:
        """Whether their slope on `causes` is clearly short of what is `expected`."""
        slope, precision = self.slope_on(causes)
        return slope < expected / 2 and (expected - slope) * math.sqrt(precision) > 2

    @property
    def _comparisons(self) -> int:
        sets = np.count_nonzero(sum_by(self.sets, self.weights))
        return int(np.count_nonzero(self.weights) - sets)

    @property
    def detectable(self) -> float:
        """A spread that would be significant at 1% nine times in ten."""
        if (count := self._comparisons) < 1:
            return math.inf
        return math.sqrt(chndtrinc(chdtri(count, 0.01), count, 0.1) / self.weights.sum())


def _tail(statistic: float, count: int, freedom: float) -> float:
    if math.isinf(freedom):
        return float(chdtrc(count, statistic))
    return float(fdtrc(count, freedom, statistic / count))
