"""A subgroup's scores leave a site as weighted means, which add up over sites.

Histograms and cells would not do: those of two overlapping subgroups could be matched row by row.
So the AUC and the C-index compare only pairs of rows at the same site.
"""

from typing import NamedTuple, Self

import numpy as np

from fedgen_app.common.arrays import Array


class Mean(NamedTuple):
    weight: float = 0
    value: float = 0
    variance: float = 0

    @classmethod
    def of(cls, values: Array, units: Array | None = None) -> Self:
        """Average the rows' values. Given each row's independent unit, add the mean's variance."""
        if not (rows := len(values)):
            return cls()
        mean = float(np.mean(values, dtype=np.float64))
        deviations = np.zeros(0) if units is None else np.bincount(units, values - mean)
        return cls(rows, mean, float(deviations @ deviations) / rows**2)

    @classmethod
    def of_pairs(cls, pairs: float, share: float, variance: float, rare_rows: float) -> Self:
        """Give a share of concordant pairs. A single event shows no spread, so there is a floor."""
        return cls(pairs, share, max(variance, share * (1 - share) / rare_rows**2))

    @property
    def terms(self) -> list[float]:
        return [self.weight, self.weight * self.value, self.weight**2 * self.variance]

    @classmethod
    def from_terms(cls, weight: float, total: float, spread: float) -> Self:
        return cls(weight, total / weight, spread / weight**2) if weight else cls()
