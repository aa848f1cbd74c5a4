"""Find the columns, or small sets of them, that give the answer away.

A model's error is 1 - R² for a quantity, and otherwise 2 * (1 - AUC): 1 for a guess, and 0 for
certainty. A leak has a small error, and far less than all the other features have together.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.special import ndtr, ndtri

from fedgen_app.audit.binning import EMPTY
from fedgen_app.audit.curves import Curve
from fedgen_app.audit.moments import Regressions
from fedgen_app.audit.relatedness import Group
from fedgen_app.audit.sample import ratio
from fedgen_app.common.arrays import Array

QUANTITY_ERROR, BINARY_ERROR, MULTICLASS_ERROR, SET_ERROR = 0.15, 0.07, 0.04, 0.02
MAX_SET, MAX_SETS = 4, 3
# Least squares explains only 64% of a class that is a threshold on a sum, and less of a rare one.
MIN_SEPARATION = 4
NEEDED = 2.5  # how many times a set's error grows without any one of its members
AHEAD, MIN_LEAD = 2.5, 0.005  # the others' error is so many times a leak's, and so much more
# Some values may settle a part of a class, unless that class is the norm in any case.
CERTAIN, MIN_COVERAGE, NORM = 0.99, 0.15, 0.75
COMMON_VALUE = 0.05  # of the rows. The far tail of an honest number is often certain, too.
MIN_ROWS = 20  # outside the commonest class


class Way(StrEnum):
    ALONE = "alone"
    EMPTY = "empty"
    PARTLY = "partly"
    TOGETHER = "together"


@dataclass(frozen=True)
class Leak:
    way: Way
    score: float  # the R² or AUC of its set or, for a part, the share of the class that it settles
    group: Group
    rest: float = 0  # the R² or AUC of a simple model of the features that are no candidates


class LeakSearch:
    """A search names candidates, and then judges them by the scores of its `models`."""

    def __init__(
        self, curves: Mapping[int, Curve], fits: Regressions, whole: Collection[int], out: set[int]
    ) -> None:
        """Features in `whole` count only by their curves, and those in `out` not at all."""
        self._fits, self._out = fits, out
        self._curves = {at: each for at, each in curves.items() if at not in out}
        self._linear = sorted(set(fits.owners.tolist()) - out - set(whole))
        self._singles = self._find_singles()
        self._sets = self._find_sets()

    @property
    def models(self) -> list[Array]:
        """Return the columns of each set, and of the rest without the first so many of the sets."""
        if not (self._singles or self._sets):
            return []
        counts = range(len(self._sets) + 1)
        taken = ({*self._out, *self._singles}.union(*self._sets[:count]) for count in counts)
        return [*map(self._fits.columns, self._sets), *map(self._fits.others, taken)]

    def judge(self, scores: Sequence[float]) -> dict[int, Leak]:
        """Return the leaks, given the R² or AUC of each of the `models`."""
        found, count = dict[int, Leak](), 0
        for group, score in zip(self._sets, scores, strict=False):
            best = max((self._singles[at].score for at in group if at in self._singles), default=0)
            if self._error(score) > min(SET_ERROR, self._error(best) / NEEDED):
                break
            found, count = dict.fromkeys(group, Leak(Way.TOGETHER, score, group)) | found, count + 1
        if not (found := self._singles | found):
            return {}
        rest = scores[len(self._sets) + count]
        if not self._fits.is_quantity:
            rest = self._without_optimism(rest, len(self.models[len(self._sets) + count]))

        def is_ahead(leak: Leak) -> bool:
            needed = BINARY_ERROR if leak.way == Way.PARTLY else AHEAD * self._error(leak.score)
            return self._error(rest) >= needed + MIN_LEAD

        ahead = {at: leak for at, leak in found.items() if is_ahead(leak)}
        return {at: Leak(leak.way, leak.score, leak.group, rest) for at, leak in ahead.items()}

    def _without_optimism(self, auc: float, columns: int) -> float:
        """Correct the AUC of a model on its own rows, by the bias of the Mahalanobis distance."""
        rows = self._fits.class_rows
        distance = 2 * ndtri(np.clip(auc, 0.5, 1 - 1e-6)) ** 2 * (1 - columns / rows.sum())
        return float(ndtr(np.sqrt(max(distance - 2 * columns * np.mean(1 / rows), 0) / 2)))

    def _error(self, score: float) -> float:
        return (1 - score) * (1 if self._fits.is_quantity else 2)

    def _unexplained(self, group: Collection[int]) -> float:
        return self._fits.unexplained(self._fits.columns(group), self._fits.pooled)

    def _find_singles(self) -> dict[int, Leak]:
        if self._fits.is_quantity:
            errors = {at: self._unexplained([at]) for at in self._linear}
            small = {at: error for at, error in errors.items() if error <= QUANTITY_ERROR}
            return {at: Leak(Way.ALONE, 1 - error, (at,)) for at, error in small.items()}
        found = {at: _by_curve(curve, at) for at, curve in self._curves.items()}
        return {at: leak for at, leak in found.items() if leak}

    def _find_sets(self) -> list[Group]:
        """Grow the best pair greedily, prune it, and look again among the other features."""
        sets: list[Group] = []
        left, fits = self._linear, self._fits
        while len(left) > 1 and len(sets) < MAX_SETS:
            group = self._best_pair(left)
            while len(group) < min(MAX_SET, len(left)) and self._unexplained(group) > SET_ERROR:
                others = (at for at in left if at not in group)
                group.append(min(others, key=lambda at: self._unexplained([*group, at])))
            limit = self._unexplained(group) * (NEEDED if fits.is_quantity else 1.1)
            for member in group[::-1]:
                if self._unexplained(rest := [at for at in group if at != member]) <= limit:
                    group = rest
            if len(group) < 2 or not self._is_promising(group):
                break
            sets.append(tuple(sorted(group)))
            left = [at for at in left if at not in group]
        return sets

    def _is_promising(self, group: list[int]) -> bool:
        if self._fits.is_quantity:
            return self._unexplained(group) <= SET_ERROR
        return self._fits.separation(self._fits.columns(group)) >= MIN_SEPARATION

    def _best_pair(self, features: list[int]) -> list[int]:
        """Try all pairs of columns, as neither end of a duration need say anything by itself."""
        columns, scatter = self._fits.columns(features), self._fits.pooled
        scale = ratio(1, np.sqrt(np.diag(scatter)[columns]))
        r = scatter[np.ix_(columns, columns)] * scale * scale[:, None]
        targets = scatter[columns, len(self._fits.owners) :] * scale[:, None]
        products, owners = targets @ targets.T, self._fits.owners[columns]
        own = np.diag(products)
        explained = (own + own[:, None] - 2 * r * products) / (1 + 1e-5 - np.square(r).clip(max=1))
        explained[owners == owners[:, None]] = -1
        return owners[list(np.unravel_index(explained.argmax(), r.shape))].tolist()


def _by_curve(curve: Curve, feature: int) -> Leak | None:
    counts, rows = curve.counts, curve.counts.sum(axis=0)
    if rows.sum() - rows.max() < MIN_ROWS:
        return None
    if 2 * (1 - curve.auc) <= (BINARY_ERROR if len(rows) == 2 else MULTICLASS_ERROR):
        empty = ratio(counts[EMPTY], rows)
        return Leak(Way.EMPTY if np.ptp(empty) > 0.9 else Way.ALONE, curve.auc, (feature,))
    is_value = np.arange(len(counts)) < curve.binning.first_range
    is_value |= counts.sum(axis=1) >= COMMON_VALUE * rows.sum()
    settled = ratio(is_value @ (counts * (curve.probabilities >= CERTAIN)), rows)
    coverage = float(settled[curve.shares < NORM].max())
    # Of many classes, an honest feature often settles one.
    is_leak = coverage >= MIN_COVERAGE and len(rows) == 2
    return Leak(Way.PARTLY, coverage, (feature,)) if is_leak else None
