"""Estimate each feature's effect on the label as a curve, from the sites' histograms by class."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fedgen_app.audit.binning import Binning, rank_kernel
from fedgen_app.audit.disclosure import rounded_histogram
from fedgen_app.audit.sample import Sample, ratio
from fedgen_app.common.arrays import Array

MAX_CELLS, MIN_FEATURES = 2**16, 8  # in one site's reply
PSEUDO_COUNT = 2
MIN_BANDWIDTH, SCALING_STEPS = 0.004, 30


def site_histograms(sample: Sample, features: Array) -> Array:
    """Return `[bins, classes]`, with the features' bins end to end."""
    generator = sample.generator()
    return np.concatenate(
        [
            rounded_histogram(sample, sample.codes(at), sample.binning(at).count, generator)
            for at in features
        ],
        dtype=np.int32,
    )


def features_to_bin(ranked: Array, binnings: Sequence[Binning | None], classes: int) -> Array:
    """Return as many of the `ranked` features as one reply has room for."""
    counts = {at: each.count for at in ranked.tolist() if (each := binnings[at])}
    fits = np.cumsum(list(counts.values())) * classes <= MAX_CELLS
    return np.array(list(counts), dtype=np.int64)[: max(fits.sum(), MIN_FEATURES)]


class Curve:
    """A curve holds one feature's counts as `[sites, bins, classes]`."""

    def __init__(self, binning: Binning, counts: Array) -> None:
        self.binning, self._by_site = binning, counts
        self.counts = counts.sum(axis=0, dtype=np.float64)
        self.shares = (self.counts.sum(axis=0) + 1) / (self.counts.sum() + counts.shape[2])

    @cached_property
    def probabilities(self) -> Array:
        """Return each class's probability in each bin, over all sites."""
        smooth = self._kernel @ self.counts + PSEUDO_COUNT * self.shares
        return smooth / smooth.sum(axis=1, keepdims=True)

    @cached_property
    def log_odds(self) -> Array:
        """Return what each bin adds to the logits, given each site's own label rates.

        This is iterative proportional fitting of a model with effects of the bin and of the site.
        """
        counts, effects = self._by_site.astype(np.float64), self.probabilities / self.shares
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
        """Return the AUC of the feature alone, as a mean over each class against the rest."""
        rows, areas = self.counts.sum(axis=1), []
        for own, scores in zip(self.counts.T, self.probabilities.T, strict=True):
            if 0 < own.sum() < rows.sum():
                areas.append(weighted_auc(scores, own, rows - own))
        return float(np.mean(areas or [0.5]))

    @cached_property
    def _kernel(self) -> Array:
        # The rarest class says how finely the curve can be drawn.
        rarest = max(self.counts.sum() * self.shares.min(), 1)
        bandwidth = max(self.shares.min() / np.sqrt(rarest), MIN_BANDWIDTH)
        return rank_kernel(self.binning, self.counts.sum(axis=1), bandwidth)


def weighted_auc(scores: Array, positives: Array, negatives: Array) -> float:
    """Return the area under the ROC curve, where each score stands for so many rows."""
    codes = np.unique(scores, return_inverse=True)[1]
    positives, negatives = (np.bincount(codes, each) for each in (positives, negatives))
    wins = positives @ (negatives.cumsum() - negatives / 2)
    return float(wins / (positives.sum() * negatives.sum()))
