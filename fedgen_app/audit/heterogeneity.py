"""Test effects for heterogeneity by Cochran's Q, with the spread of DerSimonian and Laird 1986."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri, chndtrinc, fdtrc

from fedgen_app.audit.sample import ratio, starts_of, sum_by
from fedgen_app.common.arrays import Array


@dataclass(frozen=True)
class TestResult:
    p_value: float
    spread: float  # a standard deviation, less sampling error


@dataclass(frozen=True)
class Effects:
    """Each unit has an effect, which is compared only within its stratum."""

    values: Array
    weights: Array  # the inverses of their variances, or 0 where there is no value
    strata: Array
    borrowed: float = 0  # a part of Q that other fitted effects have taken over

    def deviations(self, values: Array) -> Array:
        totals = sum_by(self.strata, self.weights)
        return values - ratio(sum_by(self.strata, values * self.weights), totals)[self.strata]

    def relative(self) -> "Effects":
        """Return the effects as shares of their mean."""
        mean = ratio(self.values @ self.weights, self.weights.sum())
        return Effects(ratio(self.values, abs(mean)), self.weights * mean**2, self.strata)

    def q_test(self, dof: float) -> TestResult:
        """Run Cochran's Q test. `dof` is finite where the variances had to be estimated."""
        totals, count = sum_by(self.strata, self.weights), self._comparisons
        if count < 1:
            return TestResult(1, 0)
        statistic = float(self.weights @ np.square(self.deviations(self.values))) + self.borrowed
        scale = (totals - ratio(sum_by(self.strata, np.square(self.weights)), totals)).sum()
        spread = math.sqrt(max(statistic - count, 0) / scale)
        return TestResult(_p_value(statistic, count, dof), spread)

    def trend_test(self, dof: float) -> TestResult:
        """Test whether the effects rise or fall from each stratum's first unit to its last."""
        counts = np.bincount(self.strata)
        steps = np.arange(len(self.strata)) - starts_of(counts)[self.strata] + 0.5
        slope, precision = self.slope_on(steps / counts[self.strata])
        return TestResult(_p_value(slope**2 * precision, 1, dof), abs(slope) / math.sqrt(12))

    def slope_on(self, covariate: Array) -> tuple[float, float]:
        """Return the weighted slope on `covariate`, and the inverse of its variance."""
        covariate = self.deviations(covariate)
        precision = float(self.weights @ np.square(covariate))
        if precision < 1e-9:
            return 0, 0
        return float(self.weights @ (covariate * self.values)) / precision, precision

    def fail_to_follow(self, covariate: Array, expected: float) -> bool:
        """Tell whether the slope on `covariate` is significantly lower than `expected`."""
        slope, precision = self.slope_on(covariate)
        return slope < expected / 2 and (expected - slope) * math.sqrt(precision) > 2

    @property
    def _comparisons(self) -> int:
        strata = np.count_nonzero(sum_by(self.strata, self.weights))
        return int(np.count_nonzero(self.weights) - strata)

    @property
    def detectable(self) -> float:
        """Return the spread at which a test at 1% has a power of 90%."""
        if (count := self._comparisons) < 1:
            return math.inf
        return math.sqrt(chndtrinc(chdtri(count, 0.01), count, 0.1) / self.weights.sum())


def _p_value(statistic: float, count: int, dof: float) -> float:
    if math.isinf(dof):
        return float(chdtrc(count, statistic))
    return float(fdtrc(count, dof, statistic / count))
