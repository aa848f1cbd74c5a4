"""Find the features that are unrelated to the other features within a class.

Real measurements move together, while a shortcut follows only the label. Each feature is tested
once against all others: testing again after a removal would make real ones look unrelated in turn.
"""

from dataclasses import dataclass

import numpy as np

from fedgen_app.audit.discriminant import DiscriminantAnalysis
from fedgen_app.audit.sample import LATEST, MISSING
from fedgen_app.common.arrays import Array

UNRELATED_BELOW = 0.05  # the share of its variance that the others explain
# Of many features, the best predictors are tested, and those that correlate with fewest others.
STRONGEST, LEAST_CORRELATED = 32, 16
# Features are tried as near-copies from these correlations up, the closest first.
COPY_CORRELATIONS = (0.9, 0.7, 0.5, 0.35)
RELATED = 0.15  # a feature without signal that correlates less than this only adds noise to a fit
# Near-copies together separate the classes little better than the best of them.
GAIN_OF_COPIES = 1.5
DETERMINED_ABOVE = 0.98
# A sequence is tested by its latest reading if that has this much separation, and, unless the
# whole is unrelated too, this share of the whole's.
MIN_LATEST_SEPARATION, SHARE_OF_LATEST = 1.5, 0.25

Group = tuple[int, ...]


@dataclass(frozen=True)
class Relatedness:
    group: Group  # a feature's index, with those of any near-copies
    within_class_r2: float
    by_latest: bool = False

    @property
    def is_unrelated(self) -> bool:
        return self.within_class_r2 < UNRELATED_BELOW


class RelatednessTest:
    def __init__(self, lda: DiscriminantAnalysis, roles: Array, sizes: Array) -> None:
        """Take `roles` by column, and `sizes` by feature, which are 0 for one without signal."""
        self.lda = lda
        self._latest, self._missing = (np.flatnonzero(roles == each) for each in (LATEST, MISSING))
        self._sizes = sizes
        self._useful = sizes[lda.sketch.features] > 0
        self._correlations = lda.correlations(any_direction=False)
        self._related = lda.correlations(any_direction=True) >= RELATED

    def results(self) -> dict[int, Relatedness]:
        useful = np.flatnonzero(self._useful)
        neighbours = (self._correlations[useful] >= COPY_CORRELATIONS[-1]).sum(axis=1)
        uncorrelated = useful[np.argsort(neighbours, kind="stable")[:LEAST_CORRELATED]]
        tested = np.union1d(useful[:STRONGEST], uncorrelated).tolist()
        found = {index: self._best_group(index) for index in tested}
        for result in sorted(found.values(), key=lambda each: len(each.group)):
            found |= dict.fromkeys(result.group, result)
        return found

    def view(self, index: int, result: Relatedness | None) -> Array:
        """Return the columns by which a feature is tested."""
        columns = self.lda.columns([index])
        return np.intersect1d(columns, self._latest) if result and result.by_latest else columns

    def _best_group(self, index: int) -> Relatedness:
        if (alone := self._test((index,))).is_unrelated:
            return alone
        alike = (np.flatnonzero(self._correlations[index] >= low) for low in COPY_CORRELATIONS)
        groups = dict.fromkeys(tuple(each.tolist()) for each in alike if len(each) > 1)
        candidates = [group for group in groups if self._are_copies(group)]
        if alone.within_class_r2 > DETERMINED_ABOVE:
            candidates.append(self._with_complements(index))
        tested = (self._test(group) for group in candidates if self._is_minor(group))
        return next((each for each in tested if each.is_unrelated), alone)

    def _with_complements(self, index: int) -> Group:
        """Group a one-hot column with the category's other columns, which determine it."""
        lda, sketch = self.lda, self.lda.sketch
        if sketch.columns[index] > 1:
            return (index,)
        others = np.setdiff1d(np.flatnonzero(sketch.columns == 1), index)
        related = lda.predictors_of(sketch.spans[index].start, lda.columns(others.tolist()))
        return tuple(np.union1d(others[related], index).tolist())

    def _is_minor(self, group: Group) -> bool:
        """Rule out a group that is most of the data, as all the real features together are."""
        sizes = self._sizes
        inside = np.isin(np.arange(len(sizes)), self.lda.sketch.features[list(group)])
        own, rest = sizes[inside], sizes[~inside]
        return bool(own.sum() - 1 <= rest.sum() and np.isfinite(own).all())

    def _are_copies(self, group: Group) -> bool:
        best = max(self.lda.separation(self.lda.columns([index])) for index in group)
        return self.lda.separation(self.lda.columns(group)) <= GAIN_OF_COPIES * best

    def _test(self, group: Group) -> Relatedness:
        lda = self.lda
        predictors = self._useful | self._related[list(group)].any(axis=0)
        rest = lda.columns(np.setdiff1d(np.flatnonzero(predictors), group).tolist())
        own = lda.columns(group)
        # Several real measurements are tied to the others in ways that say nothing of the class.
        # Gaps in a table are too, but they are no sign of being real.
        several = bool(self._sizes[lda.sketch.features[list(group)]].sum() > 1)
        recorded = np.setdiff1d(own, self._missing) if several else own
        whole = Relatedness(group, lda.within_class_r2(recorded, rest, several))
        # A leak in every reading has a history, which the real signals explain or which adds up
        # to certainty at every site. Its latest reading gives it away.
        ends = [np.intersect1d(lda.columns([index]), self._latest) for index in group]
        share = 0 if whole.is_unrelated else SHARE_OF_LATEST
        enough = max(MIN_LATEST_SEPARATION, share * lda.separation(own))
        if all(map(len, ends)) and max(map(lda.separation, ends)) >= enough:
            r2 = lda.within_class_r2(np.concatenate(ends), rest, any_direction=False)
            return Relatedness(group, r2, by_latest=True) if r2 < UNRELATED_BELOW else whole
        return whole
