"""Estimate each feature's effect on the label as a curve, from the sites' histograms by class."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fedgen_app.audit.binning import Binning, rank_kernel
from fedgen_app.audit.disclosure import rounded_histogram
from fedgen_app.audit.sample import Sample, ratio
from fedgen_app.common.arrays import Array, Arrays

MAX_CELLS, MIN_FEATURES = 2**16, 8  # in one site's reply
PSEUDO_COUNT, MIN_HALF_ROWS, USUAL_UNIT = 2, 30, 5
MIN_AUC, MIN_CLASS_ROWS = 0.6, 100
MIN_BANDWIDTH, SCALING_STEPS = 0.004, 30


def site_histograms(sample: Sample, features: Array) -> Arrays:
    """Return `[bins, classes]` with the features' bins end to end, and each one's rounding."""
    generator = sample.generator()
    counts, units = zip(
        *(
            rounded_histogram(sample, sample.codes(at), sample.binning(at).count, generator)
            for at in features
        ),
        strict=True,
    )
    return {"counts": np.concatenate(counts, dtype=np.int32), "units": np.array(units)}


def features_to_bin(ranked: Array, binnings: Sequence[Binning | None], classes: int) -> Array:
    """Return as many of the `ranked` features as one reply has room for."""
    counts = {at: each.count for at in ranked.tolist() if (each := binnings[at])}
    fits = np.cumsum(list(counts.values())) * classes <= MAX_CELLS
    return np.array(list(counts), dtype=np.int64)[: max(fits.sum(), MIN_FEATURES)]


class Curve:
    """A curve holds one feature's counts as `[sites, bins, classes]`."""

    def __init__(self, binning: Binning, counts: Array, units: Array) -> None:
        self.binning, self.by_site = binning, counts
        self.counts = counts.sum(axis=0, dtype=np.float64)
        # Where people have many rows each, the rounding is coarse and the counts say less.
        self.unit = max(float(ratio(units @ counts.sum(axis=(1, 2)), self.counts.sum())), 1)
        self.people = self.counts.sum(axis=0) / max(self.unit / USUAL_UNIT, 1)
        self.shares = (self.counts.sum(axis=0) + 1) / (self.counts.sum() + counts.shape[2])

    @cached_property
    def probabilities(self) -> Array:
        """Return each class's probability in each bin, over all sites."""
        return self._smooth(self.counts)

    @cached_property
    def log_odds(self) -> Array:
        """Return what each bin adds to the logits, given each site's own label rates.

        This is iterative proportional fitting of a model with effects of the bin and of the site.
        """
        counts, effects = self.by_site.astype(np.float64), self.probabilities / self.shares
        by_site, rows = counts.sum(axis=1), counts.sum(axis=2, keepdims=True)
        rates, prior = by_site.copy(), PSEUDO_COUNT * self.shares

        def expected() -> Array:
            odds = rates[:, None] * effects
            return rows * ratio(odds, odds.sum(axis=2, keepdims=True))

        for _ in range(SCALING_STEPS):
            rates *= ratio(by_site, expected().sum(axis=1))
            exposure = self._kernel @ (expected().sum(axis=0) / effects)
            effects = (self._kernel @ self.counts + prior) / (exposure + prior)
        logs = np.log(effects)
        return logs - logs.mean(axis=1, keepdims=True)

    @cached_property
    def auc(self) -> float:
        """Return the AUC of the feature alone, as a mean over each class against the rest.

        A number's fine bins could memorise repeated rows, so half of the sites score the rest.
        """
        counts, fitted = self.counts, self.probabilities
        halves = [self.by_site[first::2].sum(axis=0) for first in (0, 1)]
        if self.binning.number is not None and np.sum(halves, axis=1).min() >= MIN_HALF_ROWS:
            # Each half takes the label rates of all sites.
            weighted = (half * self.counts.sum(axis=0) / half.sum(axis=0) / 2 for half in halves)
            counts, fitted = np.vstack(halves[::-1]), np.vstack(list(map(self._smooth, weighted)))
        rows, areas = counts.sum(axis=1), []
        for own, scores in zip(counts.T, fitted.T, strict=True):
            if 0 < own.sum() < rows.sum():
                areas.append(weighted_auc(scores, own, rows - own))
        return float(np.mean(areas or [0.5]))

    @property
    def predicts(self) -> bool:
        return self.auc >= MIN_AUC and bool(self.people.min() >= MIN_CLASS_ROWS)

    def _smooth(self, counts: Array) -> Array:
        smooth = self._kernel @ counts + PSEUDO_COUNT * self.shares
        return smooth / smooth.sum(axis=1, keepdims=True)

    @cached_property
    def _kernel(self) -> Array:
        # The rarest class says how finely the curve can be drawn.
        rarest = max(self.people.min(), 1)
        bandwidth = max(self.shares.min() / np.sqrt(rarest), MIN_BANDWIDTH)
        return rank_kernel(self.binning, self.counts.sum(axis=1), bandwidth)


def weighted_auc(scores: Array, positives: Array, negatives: Array) -> float:
    """Return the area under the ROC curve, where each score stands for so many rows."""
    codes = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(codes, each) for each in (positives, negatives))
    wins = positives @ (negatives.cumsum() - negatives / 2)
    return float(wins / (positives.sum() * negatives.sum()))
