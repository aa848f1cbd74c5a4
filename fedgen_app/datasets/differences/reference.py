"""References describe what is usual at the training sites, by medians that no odd site moves."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from fedgen_app.datasets.features.base import Statistics
from fedgen_app.datasets.features.packed import Scalars
from fedgen_app.datasets.features.robust import Matrix, pool_quantiles
from fedgen_app.datasets.features.summaries import MEAN_INDEX, STD_INDEX
from fedgen_app.datasets.table import Kind

MAD_TO_DEVIATION, OUTER_OCTILE = 1.4826, 1.15  # of a normal variable
SITES_COMPARED, VALUES_KEPT = 30, 200
SITES_POOLED = 500  # for the octiles, which more sites would hardly change
MOSTLY = 0.8


class Location(NamedTuple):
    """A location holds the mean, standard deviation and outer octiles of one site's numbers."""

    centre: float
    spread: float
    low: float
    high: float

    @classmethod
    def of(cls, own: Statistics, kind: Kind) -> "Location":
        centre, variance = own.mean[MEAN_INDEX], own.variance[MEAN_INDEX]
        if kind == "signal" and len(own.mean) > 1:  # from the summaries to the readings
            variance += own.mean[STD_INDEX] ** 2 + own.variance[STD_INDEX]
        spread = variance**0.5 if variance > (1e-9 * centre) ** 2 else 0
        if kind != "signal" and len(own.quantiles) > 1:
            return cls(centre, spread, own.quantiles[0], own.quantiles[-1])
        return cls(centre, spread, centre - OUTER_OCTILE * spread, centre + OUTER_OCTILE * spread)


class Vocabulary(BaseModel):
    shares: dict[str, float] = {}  # of the values at the most typical site, and at most sites
    agreeing: int = 0  # sites whose rows mostly have those values
    sites: int = 0
    are_rivals: bool = False  # whether the sites have as many values each, under other names

    @classmethod
    def of(cls, sites: Sequence[dict[str, int]], must_be_equal: bool = False) -> "Vocabulary":
        """Find the usual values. With `must_be_equal`, they are the set that most sites have."""
        named = [each for each in map(shares_of, sites) if each]
        if not named:
            return cls()
        sample = named[:: max(1, len(named) // SITES_COMPARED)]

        def overlap(own: dict[str, float]) -> float:
            return round(sum(_share_in(own, other) + _share_in(other, own) for other in sample), 6)

        site_counts = Counter(value for each in named for value in each)
        usual = {value for value in site_counts if 2 * site_counts[value] > len(named)}
        usual.update(max(sample, key=overlap))
        agreeing = [each for each in named if _share_in(each, usual) >= MOSTLY] or named
        if must_be_equal:
            sets = Counter(map(frozenset, named))
            usual = {*max(sets, key=lambda each: (sets[each], len(each), "0" in each))}
            agreeing = [each for each in named if each.keys() == usual]
        totals = Counter[str]()
        for each in agreeing:
            totals.update({value: share for value, share in each.items() if value in usual})
        distinct = {*map(frozenset, named)}
        are_rivals = len({*map(len, distinct)}) == 1 and (
            sum(map(len, distinct)) == len(site_counts) or bool(frozenset.intersection(*distinct))
        )
        ranked = sorted(totals, key=lambda value: (-totals[value], value))[:VALUES_KEPT]
        shares = {value: totals[value] / len(agreeing) for value in ranked}
        return cls(shares=shares, agreeing=len(agreeing), sites=len(named), are_rivals=are_rivals)

    @property
    def is_agreed(self) -> bool:
        """Tell whether at least half of the sites have these values, and more than one of them."""
        return 2 * self.agreeing >= self.sites and len(self.shares) > 1


class Reference(BaseModel):
    """A reference describes one column at the training sites."""

    missing: float | None = None  # the share of all the sites' values, if they count it
    most_missing: float = 1  # the share of a site's values
    location: Location | None = None
    sites: int = 0  # that have numbers
    between: float = 0  # the deviation of the sites' centres
    spread_varies: float = 0  # and that of the logarithms of their spreads
    constant_sites: int = 0
    outliers: tuple[float, float] = (1, 1)  # their share at the middle site, and at most
    quantiles: list[float] = []  # the octiles of a number, over all sites
    calmest: float | None = None  # the lowest octile of the spreads of a signal's windows
    length: int | None = None  # of a signal, if every site's rows have one length
    codes: int = 0  # as in `Statistics`, if at least half of the sites have the same
    unnamed: float = 1  # the greatest share of a site's values that were too rare to name
    vocabulary: Vocabulary = Vocabulary()
    is_earlier: bool = False  # whether it is of the run that an update starts from

    @classmethod
    def of(cls, sites: Sequence[Statistics], rows: Sequence[int], kind: Kind) -> "Reference":
        if isinstance(sites, Scalars) and kind == "number" and sites.counts.all():
            return cls._of_scalars(sites)
        sites = list(sites)
        found = cls(most_missing=max(each.missing for each in sites))
        if kind in ("category", "events", "mixed"):
            found.vocabulary = Vocabulary.of([each.counts for each in sites])
            named = [sum(each.counts.values()) - each.counts.get("", 0) for each in sites]
            present = np.array([1 - each.missing for each in sites]) * rows
            found.unnamed = max(0, float(1 - sum(named) / max(present.sum(), 1)))
        numeric = [each for each in sites if each.count]
        if not numeric or kind not in ("number", "mixed", "signal", "date"):
            return found
        locations = [Location.of(each, kind) for each in numeric]
        # One site stands for all. A mix of two sites in different units would fit neither.
        varied = [each for each in locations if each.spread] or locations
        ranked = sorted(varied, key=lambda each: abs(each.centre) + each.spread)
        middle = ranked[(len(ranked) - 1) // 2]
        ratios = [abs(np.log(each.spread / middle.spread)) for each in varied if middle.spread]
        found.spread_varies = MAD_TO_DEVIATION * median_low(ratios or [0])
        gaps = [abs(each.centre - middle.centre) for each in locations]
        found.between = MAD_TO_DEVIATION * median_low(gaps)
        found.location, found.constant_sites = middle, sum(not each.spread for each in locations)
        found.sites = len(numeric)
        shares = [each.outliers / (each.count + each.outliers) for each in numeric]
        found.outliers = median_low(shares), max(shares)
        if kind == "signal":
            if all(each.longest == each.average_length for each in numeric):
                found.length = median_low(each.longest for each in numeric)
            lowest = (each.quantiles[0] for each in numeric if each.quantiles)
            found.calmest = min(lowest, default=None)
        elif kind != "date":
            found.quantiles = _octiles(numeric)
            votes = Counter(each.codes for each in numeric)
            codes = min(votes, key=lambda each: (-votes[each], each))
            found.codes = codes if 2 * votes[codes] >= len(numeric) else 0
        return found

    @classmethod
    def _of_scalars(cls, sites: Scalars) -> "Reference":
        """Give what `of` gives for a number that every site has, by operations on arrays."""
        centres, spreads = sites.mean, spreads_of(sites)
        varied = np.flatnonzero(spreads) if spreads.any() else np.arange(len(sites))
        ranked = varied[np.argsort((np.abs(centres) + spreads)[varied], kind="stable")]
        middle = Location.of(sites[ranked[(len(ranked) - 1) // 2]], "number")
        ratios = np.abs(np.log(spreads[varied] / middle.spread)) if middle.spread else np.zeros(1)
        shares = sites.outliers / (sites.counts + sites.outliers)
        codes, votes = np.unique(sites.codes, return_counts=True)
        return cls(
            most_missing=sites.missing.max(),
            location=middle,
            sites=len(sites),
            between=MAD_TO_DEVIATION * _median_low(np.abs(centres - middle.centre)),
            spread_varies=MAD_TO_DEVIATION * _median_low(ratios),
            constant_sites=len(sites) - int(np.count_nonzero(spreads)),
            outliers=(_median_low(shares), shares.max()),
            quantiles=_octiles(sites),
            codes=int(codes[votes.argmax()]) if 2 * votes.max() >= len(sites) else 0,
        )


class References(BaseModel):
    columns: dict[str, Reference] = {}
    classes: Vocabulary = Vocabulary()
    label: Reference | None = None  # of a quantity or a duration
    interval: float | None = None  # between the readings of a window


def spreads_of(scalars: Scalars) -> Matrix:
    """Return each entry's `Location.spread`."""
    return np.where(scalars.variance > (1e-9 * scalars.mean) ** 2, np.sqrt(scalars.variance), 0)


def _octiles(sites: Sequence[Statistics]) -> list[float]:
    sample = sites[:: math.ceil(len(sites) / SITES_POOLED)]
    if isinstance(sample, Scalars) and not np.isnan(sample.quantiles).any():
        return pool_quantiles(sample.quantiles.tolist(), sample.counts.tolist())
    sample = list(sample)
    return pool_quantiles([each.quantiles for each in sample], [each.count for each in sample])


def _median_low(values: Matrix) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


def shares_of(counts: dict[str, int]) -> dict[str, float]:
    """Return each value's share of those that are named and not missing."""
    total = sum(counts.values()) - counts.get("", 0)
    return {value: count / total for value, count in counts.items() if value and count}


def _share_in(shares: dict[str, float], values: dict[str, float] | set[str]) -> float:
    return sum(share for value, share in shares.items() if value in values)
