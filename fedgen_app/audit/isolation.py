"""Which features stand apart. Real measurements move together; a shortcut knows only the label.

Each is judged once, against all the others. Judging again after a removal would make real
features look isolated, one after the other.
"""

from dataclasses import dataclass

import numpy as np

from fedgen_app.audit.geometry import Geometry
from fedgen_app.audit.sample import LATEST, MISSING, Array

APART_BELOW = 0.05  # the share of its variance that the others foretell
# Of many features, those are judged that are strongest, and those with the fewest like them.
STRONGEST, LONELIEST = 32, 16
# Features are tried as near-copies from these correlations up, the closest first.
LIKENESSES = (0.9, 0.7, 0.5, 0.35)
RELATED = 0.15  # a feature without signal that is less alike than this only adds noise to a fit
# Near-copies together part the classes little better than the best of them.
GAIN_OF_COPIES = 1.5
DETERMINED_ABOVE = 0.98
# A sequence is judged by its latest reading if that has this much separation, and, unless the
# whole stands apart too, this share of the whole's.
STRONG_LATEST, SHARE_OF_LATEST = 1.5, 0.25

Group = tuple[int, ...]


@dataclass(frozen=True)
class Standing:
    group: Group  # a feature's place, with those of any near-copies
    foretold: float
    by_latest: bool = False

    @property
    def apart(self) -> bool:
        return self.foretold < APART_BELOW


class Isolation:
    def __init__(self, geometry: Geometry, roles: Array, sizes: Array) -> None:
        """`roles` are by column, and `sizes` by feature: its measurements, or 0 without signal."""
        self._geometry = geometry
        self._latest, self._missing = (np.flatnonzero(roles == each) for each in (LATEST, MISSING))
        self._sizes = sizes
        self._useful = sizes[geometry.sketch.features] > 0
        self._likeness = geometry.likeness(in_any_way=False)
        self._related = geometry.likeness(in_any_way=True) >= RELATED

    def standings(self) -> dict[int, Standing]:
        useful = np.flatnonzero(self._useful)
        relatives = (self._likeness[useful] >= LIKENESSES[-1]).sum(axis=1)
        loneliest = useful[np.argsort(relatives, kind="stable")[:LONELIEST]]
        judged = np.union1d(useful[:STRONGEST], loneliest).tolist()
        found = {place: self._standing(place) for place in judged}
        for standing in sorted(found.values(), key=lambda each: len(each.group)):
            found |= dict.fromkeys(standing.group, standing)
        return found

    def view(self, place: int, standing: Standing | None) -> Array:
        """The columns by which a feature is judged."""
        columns = self._geometry.columns([place])
        return np.intersect1d(columns, self._latest) if standing and standing.by_latest else columns

    def _standing(self, place: int) -> Standing:
        if (alone := self._judge((place,))).apart:
            return alone
        alike = (np.flatnonzero(self._likeness[place] >= least) for least in LIKENESSES)
        groups = dict.fromkeys(tuple(each.tolist()) for each in alike if len(each) > 1)
        candidates = [group for group in groups if self._are_copies(group)]
        if alone.foretold > DETERMINED_ABOVE:
            candidates.append(self._with_complements(place))
        judged = (self._judge(group) for group in candidates if self._is_minor(group))
        return next((each for each in judged if each.apart), alone)

    def _with_complements(self, place: int) -> Group:
        """A category may come spelt out as a column for each value. The others then give it."""
        geometry, sketch = self._geometry, self._geometry.sketch
        if sketch.columns[place] > 1:
            return (place,)
        others = np.setdiff1d(np.flatnonzero(sketch.columns == 1), place)
        counting = geometry.completing(sketch.spans[place].start, geometry.columns(others.tolist()))
        return tuple(np.union1d(others[counting], place).tolist())

    def _is_minor(self, group: Group) -> bool:
        """All the real features together stand apart too, but they are most of the data."""
        sizes = self._sizes
        inside = np.isin(np.arange(len(sizes)), self._geometry.sketch.features[list(group)])
        return bool(
            sizes[inside].sum() - 1 <= sizes[~inside].sum() and np.isfinite(sizes[inside]).all()
        )

    def _are_copies(self, group: Group) -> bool:
        geometry = self._geometry
        best = max(geometry.separation(geometry.columns([place])) for place in group)
        return geometry.separation(geometry.columns(group)) <= GAIN_OF_COPIES * best

    def _judge(self, group: Group) -> Standing:
        geometry = self._geometry
        witnesses = self._useful | self._related[list(group)].any(axis=0)
        rest = geometry.columns(np.setdiff1d(np.flatnonzero(witnesses), group).tolist())
        own = geometry.columns(group)
        # Several real measurements are tied to the others in ways that tell nothing of the class.
        # Gaps in a table are too, but they are no sign of being real.
        several = bool(self._sizes[geometry.sketch.features[list(group)]].sum() > 1)
        recorded = np.setdiff1d(own, self._missing) if several else own
        whole = Standing(group, geometry.foretold(recorded, rest, several))
        # A leak in every reading has a history, which the real signals foretell or which adds up
        # to certainty at every site. Its latest reading gives it away.
        ends = [np.intersect1d(geometry.columns([place]), self._latest) for place in group]
        share = 0 if whole.apart else SHARE_OF_LATEST
        enough = max(STRONG_LATEST, share * geometry.separation(own))
        if all(map(len, ends)) and max(map(geometry.separation, ends)) >= enough:
            by_latest = Standing(group, geometry.foretold(np.concatenate(ends), rest, False), True)
            return by_latest if by_latest.apart else whole
        return whole
