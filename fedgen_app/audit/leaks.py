"""Find the columns, or small sets of them, that give the answer away.

A model's error is 1 - R² for a quantity, and otherwise 2 * (1 - AUC): 1 for a guess, and 0 for
certainty. A leak has a small error, and far less than all the other features have together.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy.special import ndtr, ndtri

from fedgen_app.audit.binning import EMPTY
from fedgen_app.audit.curves import Curve
from fedgen_app.audit.features import UNBOUNDED, Features
from fedgen_app.audit.moments import Regressions
from fedgen_app.audit.relatedness import Group
from fedgen_app.audit.sample import ratio
from fedgen_app.common.arrays import Array

QUANTITY_ERROR, BINARY_ERROR, MULTICLASS_ERROR, SET_ERROR = 0.15, 0.07, 0.04, 0.02
SET_AUC_ERROR = 0.006
MAX_SET, MIN_SET_ROWS = 4, 50
# Least squares explains only 64% of a class that is a threshold on a sum, and less of a rare one.
MIN_SEPARATION = 4
SYNERGY = 1.2  # the terms of a sum separate the classes better together. Symptoms only add up.
NEEDED = 2.5  # how many times a set's error grows without any one of its members
EASY = 0.1  # where the others have less error, some of them will settle the label as a rule
AHEAD, MIN_LEAD = 2.5, 0.005  # the others' error is so many times a leak's, and so much more
# Some values may settle a part of the positive class, unless it is the norm, or of a rare one.
# Honest features often rule an outcome out.
CERTAIN = {0.99: 0.15, 0.997: 0.05}  # from a purity to the share of the class that it needs
NORM, RARE = 0.75, 0.35
MAX_CODES = 12  # of a number that counts so. The far tail of an honest one is often certain, too.
SURE_AUC = 0.9  # which sampling error must not put in doubt
MIN_ROWS = 20  # in a class that is not the commonest
MIN_UNITS = 5  # of the rounding, in the exceptions that the sites' label rates would give


class LeakKind(StrEnum):
    ALONE = "alone"
    EMPTY = "empty"
    PARTLY = "partly"
    TOGETHER = "together"


@dataclass(frozen=True)
class Leak:
    kind: LeakKind
    score: float  # the R² or AUC of its set or, for a part, the share of the class that it settles
    group: Group
    rest: float = 0  # the R² or AUC of a simple model of the features that are no candidates


class LeakSearch:
    """A search names candidates, and then judges them by the scores of its `models`."""

    def __init__(
        self, curves: Mapping[int, Curve], fits: Regressions, features: Features, out: set[int]
    ) -> None:
        """Leave `out` those features. A text counts only by its curve, and a sequence in no set."""
        self._fits, self._out, self._positive = fits, out, features.positive
        self._curves = {at: each for at, each in curves.items() if at not in out}
        examined = sorted(set(fits.owners.tolist()) - out)
        self._bounded = [at for at in examined if features.sizes[at] < UNBOUNDED]
        self._scalars = [
            at for at in self._bounded if (e := features.binnings[at]) and not e.is_latest
        ]
        self._singles = self._find_singles()
        self._set = self._find_set()

    @property
    def models(self) -> list[Array]:
        """Return the columns of all but the single leaks, of any set, and of all but both."""
        if not (self._singles or self._set):
            return []
        taken, fits = {*self._out, *self._singles}, self._fits
        with_set = [fits.columns(self._set), fits.others({*taken, *self._set})] if self._set else []
        return [fits.others(taken), *with_set]

    def judge(self, scores: Sequence[float]) -> dict[int, Leak]:
        """Return the leaks, given the R² or AUC of each of the `models`."""
        found, place = self._singles, 0
        if self._set:
            singles = [found[at] for at in self._set if at in found]
            best = max((each.score for each in singles if each.kind != LeakKind.PARTLY), default=0)
            allowed = SET_ERROR if self._fits.is_quantity else SET_AUC_ERROR
            if self._error(scores[1]) <= min(allowed, self._error(best) / NEEDED - MIN_LEAD):
                together = Leak(LeakKind.TOGETHER, scores[1], self._set)
                found, place = found | dict.fromkeys(self._set, together), 2
        if not (found and {*self._fits.owners.tolist()} - {*found, *self._out}):
            return {}
        rest, columns = scores[place], len(self.models[place])
        rest = rest if self._fits.is_quantity else self._without_optimism(rest, columns)

        def is_ahead(feature: int, leak: Leak) -> bool:
            own = self._singles.get(feature, leak)
            is_whole = own.kind in (LeakKind.ALONE, LeakKind.EMPTY)
            needed = AHEAD * self._error(max(own.score, leak.score)) if is_whole else EASY
            return self._error(rest) >= needed + MIN_LEAD

        return {at: replace(leak, rest=rest) for at, leak in found.items() if is_ahead(at, leak)}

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
            errors = {at: self._unexplained([at]) for at in self._bounded}
            small = {at: error for at, error in errors.items() if error <= QUANTITY_ERROR}
            return {at: Leak(LeakKind.ALONE, 1 - error, (at,)) for at, error in small.items()}
        found = {at: _by_curve(curve, at, self._positive) for at, curve in self._curves.items()}
        return {at: leak for at, leak in found.items() if leak}

    def _find_set(self) -> Group:
        """Grow the best pair greedily, and then prune it."""
        features = self._scalars
        if len(features) < 2 or np.sort(self._fits.class_rows)[:-1].sum() < MIN_SET_ROWS:
            return ()
        group = self._best_pair(features)
        while len(group) < min(MAX_SET, len(features)) and self._unexplained(group) > SET_ERROR:
            others = (at for at in features if at not in group)
            group.append(min(others, key=lambda at: self._unexplained([*group, at])))
        limit = self._unexplained(group) * (NEEDED if self._fits.is_quantity else 1.1)
        for member in group[::-1]:
            if self._unexplained(rest := [at for at in group if at != member]) <= limit:
                group = rest
        return tuple(sorted(group)) if len(group) > 1 and self._is_promising(group) else ()

    def _is_promising(self, group: list[int]) -> bool:
        if self._fits.is_quantity:
            return self._unexplained(group) <= SET_ERROR
        whole, *parts = map(self._fits.separation, map(self._fits.columns, [group, *zip(group)]))
        return whole >= max(MIN_SEPARATION, SYNERGY * sum(parts))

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


def _by_curve(curve: Curve, feature: int, positive: int | None) -> Leak | None:
    counts, rows = curve.counts, curve.counts.sum(axis=0)
    rarer = max(np.sort(curve.people)[:-1].mean(), 1)
    error = np.sqrt(max(curve.auc * (1 - curve.auc), 1 / rarer) / rarer)
    if rarer < MIN_ROWS:
        return None
    allowed = BINARY_ERROR if len(rows) == 2 else MULTICLASS_ERROR
    if 2 * (1 - curve.auc) <= allowed and curve.auc - 2 * error >= SURE_AUC:
        empty = ratio(counts[EMPTY], rows)
        return Leak(
            LeakKind.EMPTY if np.ptp(empty) > 0.9 else LeakKind.ALONE, curve.auc, (feature,)
        )
    # Of many classes, an honest feature often settles one.
    coverage = _settled_share(curve, positive) if len(rows) == 2 else 0
    return Leak(LeakKind.PARTLY, coverage, (feature,)) if coverage else None


def _settled_share(curve: Curve, positive: int | None) -> float:
    """Return the largest share of a class that some values, or being filled in at all, settle."""
    counts, rows = curve.counts, curve.counts.sum(axis=0)
    is_value = np.arange(len(counts)) < curve.binning.first_range
    is_value |= np.count_nonzero(counts[~is_value].any(axis=1)) <= MAX_CODES
    shares, is_eligible = [0.0], curve.shares < np.where(np.arange(2) == positive, NORM, RARE)
    by_site, at_sites = curve.by_site, curve.by_site.sum(axis=1)
    others = 1 - ratio(at_sites, at_sites.sum(axis=1, keepdims=True))
    for own in (by_site[:, is_value], (at_sites - by_site[:, EMPTY])[:, None]):
        cells = own.sum(axis=0)
        purity = (cells + curve.shares) / (cells.sum(axis=1, keepdims=True) + 1)
        # A value of a site that has only one class is pure, and says nothing.
        exceptions = own.sum(axis=2).T @ others
        for certain, needed in CERTAIN.items():
            is_pure = (purity >= certain) * is_eligible
            settled, expected = (cells * is_pure).sum(axis=0), (exceptions * is_pure).sum(axis=0)
            is_enough = (settled >= needed * rows) & (expected >= MIN_UNITS * curve.unit)
            shares += ratio(settled, rows)[is_enough].tolist()
    return max(shares)
