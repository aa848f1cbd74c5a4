"""Compute classification metrics from counts, which clients can add up without sharing a row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.tasks.baselines import NAIVE, baseline_sums
from fedgen_app.tasks.calibration import SCALES
from fedgen_app.tasks.intervals import (
    CONFIDENCE,
    Interval,
    cluster_codes,
    confidence_interval,
    widen_over_sites,
)
from fedgen_app.tasks.score_histograms import BINS, EDGES, influences, is_ranked, macro_auc

Counts = NDArray[np.int64]

# The fields of floats.
SUMS = ("squared_error", "scaled_losses", "variances", "hit_variances", "naive_hits")


@dataclass(frozen=True)
class ClassificationCounts:
    actual: Counts  # rows by class, with one more entry for classes that the model lacks
    # A sparse confusion matrix, over [a row's index in `actual`, the predicted class].
    pairs: Counts
    pair_sizes: Counts
    # A sparse histogram over [class, whether a row is of it, the bin of the row's score for it].
    cells: Counts
    sizes: Counts
    clusters: Counts  # one number: that of the independent units, such as people or rows
    squared_error: Array  # one number, summed over rows and classes
    scaled_losses: Array  # with over two classes, the summed loss at each of `SCALES`
    # The AUC's variance over clusters, and as the histogram gives it, times the squared rows.
    variances: Array
    hit_variances: Array  # of the number of correct predictions, over clusters and over rows
    naive_hits: Array  # of a forecast, as `baseline_sums` gives them

    @classmethod
    def of(
        cls,
        logits: Array,
        labels: Counts,
        predicted: Counts,
        clusters: Array | None = None,
        naive: Array | None = None,
    ) -> Self:
        classes = logits.shape[1]
        is_own, indices = labels[:, None] == np.arange(classes), labels % (classes + 1)
        bins = np.searchsorted(EDGES, log_odds(logits), side="right")
        cells = (np.arange(classes) * 2 + is_own) * BINS + bins
        units = cluster_codes(clusters, len(labels))
        counts = cls(
            np.bincount(indices, minlength=classes + 1),
            *np.unique(indices * classes + predicted, return_counts=True),
            *np.unique(cells, return_counts=True),
            clusters=np.array([units.max() + 1]),
            squared_error=np.square(softmax(logits) - is_own).sum().reshape(1),
            scaled_losses=_scaled_losses(logits[labels >= 0], labels[labels >= 0]),
            variances=np.zeros(2),
            hit_variances=_hit_variances(predicted == labels, units),
            naive_hits=_naive_hits(labels, predicted, naive),
        )
        by_cell = influences(counts.histogram)
        by_cluster = np.bincount(units, by_cell.reshape(-1)[cells].sum(axis=1))
        variances = [by_cluster @ by_cluster, (by_cell**2 * counts.histogram).sum()]
        return replace(counts, variances=np.array(variances) * len(labels) ** 2)

    @property
    def arrays(self) -> Arrays:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def total(cls, sites: Sequence[Self]) -> Self:
        return cls(
            np.sum([each.actual for each in sites], axis=0),
            *_add_sparse((each.pairs, each.pair_sizes) for each in sites),
            *_add_sparse((each.cells, each.sizes) for each in sites),
            *(
                np.sum([getattr(each, name) for each in sites], axis=0)
                for name in ("clusters", *SUMS)
            ),
        )

    def to_dense(self) -> Arrays:
        classes = len(self.actual) - 1
        confusion = np.bincount(self.pairs, self.pair_sizes, (classes + 1) * classes)
        dense = {"confusion": confusion.reshape(-1, classes), "histogram": self.histogram}
        return dense | {name: getattr(self, name) for name in ("clusters", *SUMS)}

    @classmethod
    def from_dense(cls, sums: Arrays) -> Self:
        confusion, histogram, clusters = (
            sums[name].round().astype(np.int64) for name in ("confusion", "histogram", "clusters")
        )
        pairs, cells = np.flatnonzero(confusion), np.flatnonzero(histogram)
        sparse = pairs, confusion.ravel()[pairs], cells, histogram.ravel()[cells]
        return cls(confusion.sum(axis=1), *sparse, clusters, *(sums[name] for name in SUMS))

    def is_consistent(self, classes: int) -> bool:
        """Tell whether these could be the counts of any rows at all."""
        for name, each in self.arrays.items():
            if each.dtype.kind != "if"[name in SUMS] or not ((each >= 0) & (each < np.inf)).all():
                return False
        return bool(
            self.actual.shape == (classes + 1,)
            and self.clusters.shape == self.squared_error.shape == (1,)
            and 0 < self.clusters[0] <= self.actual.sum()
            and self.squared_error[0] <= 2 * self.actual.sum()
            and self.scaled_losses.shape == (len(SCALES) * (classes > 2),)
            and self.variances.shape == self.hit_variances.shape == (2,)
            and self.naive_hits.shape == (len(NAIVE), 1, 3)
            and (self.naive_hits <= np.minimum(self.naive_hits[..., :1], self.actual.sum())).all()
            and self.pairs.shape == self.pair_sizes.shape == (len(self.pairs),)
            and self.cells.shape == self.sizes.shape == (len(self.cells),)
            and (self.pairs < (classes + 1) * classes).all()
            and (self.cells < classes * 2 * BINS).all()
            and (self._sum_by_class(self.confusion[0], self.pair_sizes) == self.actual).all()
            and self.sizes.sum() == self.actual.sum() * classes
        )

    @property
    def confusion(self) -> tuple[Counts, Counts, Counts]:
        """Return the actual class, the predicted class and the rows of each pair that occurs."""
        return *np.divmod(self.pairs, len(self.actual) - 1), self.pair_sizes

    @property
    def predicted(self) -> Counts:
        return self._sum_by_class(*self.confusion[1:])

    @property
    def correct(self) -> Counts:
        actual, predicted, rows = self.confusion
        return self._sum_by_class(actual, rows * (actual == predicted))

    def by_class(self, classes: Sequence[str]) -> dict[str, Any]:
        """Return each class's rows, recall, precision and row of the confusion matrix."""
        confusion: dict[str, dict[str, int]] = {name: {} for name in classes}
        for actual, predicted, rows in np.column_stack(self.confusion).tolist():
            if actual < len(classes):
                confusion[classes[actual]][classes[predicted]] = rows
        counts = (each.tolist() for each in (self.actual, self.predicted, self.correct))
        return {
            name: {
                "rows": actual,
                "recall": correct / actual if actual else None,
                "precision": correct / predicted if predicted else None,
                "predicted_as": confusion[name],
            }
            for name, actual, predicted, correct in zip(classes, *counts, strict=False)
        }

    def _sum_by_class(self, indices: Counts, rows: Counts) -> Counts:
        return np.bincount(indices, rows, len(self.actual)).astype(np.int64)

    @property
    def accuracy(self) -> float:
        return float(self.correct.sum() / self.actual.sum())

    @property
    def effective_rows(self) -> float:
        """Return how many independent rows would give the accuracy as precisely."""
        clustered, plain = self.hit_variances
        if not plain:  # all are right or all wrong, so every cluster's rows agree
            return float(self.clusters[0])
        return float(self.actual.sum() / max(clustered / plain, 1))

    @property
    def balanced_accuracy(self) -> float | None:
        """Return the mean recall of the classes that occur, or None if only one does."""
        occurs = self.actual > 0
        if occurs.sum() < 2:
            return None
        return float(np.mean(self.correct[occurs] / self.actual[occurs]))

    @property
    def macro_f1(self) -> float:
        """Return the mean F1 of the classes that occur or are predicted."""
        both = self.actual + self.predicted
        return float(np.mean(2 * self.correct[both > 0] / both[both > 0]))

    @cached_property
    def auc(self) -> float | None:
        return macro_auc(self.histogram)

    @property
    def brier(self) -> float:
        """Return the mean squared error, which for two classes is that of one probability."""
        return float(
            self.squared_error[0] / self.actual.sum() / (2 if len(self.actual) == 3 else 1)
        )

    def auc_interval(self, sites: Sequence[Self] = ()) -> tuple[Interval | None, str | None]:
        """Return the 95% interval, and what it treats as independent: sites, groups or rows.

        `sites` are the parts of these counts. A few can agree by chance, so the interval over
        them is never narrower than that over groups or rows.
        """
        if (auc := self.auc) is None:
            return None, None
        histogram, (clustered, plain) = self.histogram, self.variances
        is_grouped = 1 < self.clusters[0] < self.actual.sum()
        effect = max(clustered / plain, is_grouped) if plain else 1
        variance = effect * (influences(histogram) ** 2 * histogram).sum()
        low, high = confidence_interval(auc, variance, self.clusters[0] if is_grouped else None)
        if auc in (0, 1):  # then the variance is 0, however few the rows
            fewest = min(histogram[is_ranked(histogram)].sum(axis=2).min(), self.clusters[0])
            bound = float(((1 - CONFIDENCE) / 2) ** (1 / fewest))
            low, high = (bound, 1.0) if auc else (0.0, 1 - bound)
        without = [macro_auc(histogram - each._dense_histogram()) for each in sites]
        if wider := widen_over_sites([low, high], auc, without):
            return wider, "sites"
        return [low, high], "groups" if is_grouped else "rows"

    @cached_property
    def histogram(self) -> Array:
        return self._dense_histogram()

    def _dense_histogram(self) -> Array:
        classes = len(self.actual) - 1
        return np.bincount(self.cells, self.sizes, classes * 2 * BINS).reshape(classes, 2, BINS)


def _hit_variances(hits: Array, units: Counts) -> Array:
    residuals = hits - hits.mean()
    by_cluster = np.bincount(units, residuals)
    return np.array([by_cluster @ by_cluster, residuals @ residuals])


def _naive_hits(labels: Counts, predicted: Counts, naive: Array | None) -> Array:
    if naive is None:
        return np.zeros((len(NAIVE), 1, 3))
    hits = naive == labels[:, None, None]
    return baseline_sums((predicted == labels)[:, None], hits, naive >= 0)


def _scaled_losses(logits: Array, labels: Counts) -> Array:
    if logits.shape[1] == 2:  # the histogram says it all
        return np.zeros(0)
    gaps = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    own = gaps[np.arange(len(gaps)), labels].sum()
    return np.array([np.log(np.exp(each * gaps).sum(axis=1)).sum() - each * own for each in SCALES])


def _add_sparse(sparse: Iterable[tuple[Counts, Counts]]) -> tuple[Counts, Counts]:
    cells, sizes = map(np.concatenate, zip(*sparse, strict=True))
    cells, indices = np.unique(cells, return_inverse=True)
    return cells, np.bincount(indices, sizes).astype(np.int64)


def softmax(logits: Array) -> NDArray[np.float64]:
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def log_odds(logits: Array) -> NDArray[np.float64]:
    probabilities = softmax(logits).clip(1e-15, 1 - 1e-15)
    return np.subtract(np.log(probabilities), np.log1p(-probabilities), dtype=np.float64)
