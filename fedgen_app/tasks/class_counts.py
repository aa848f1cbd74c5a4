"""Compute classification metrics from counts, which clients can add up without sharing a row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.arrays import Array

Counts = NDArray[np.int64]

# Scores are counted in bins of log-odds, which are narrowest near even odds.
BINS = 1024
EDGES = np.sinh(np.linspace(-4.2, 4.2, BINS - 1))


@dataclass(frozen=True)
class ClassificationCounts:
    actual: Counts  # rows by class, with one more entry for classes that the model lacks
    # A sparse confusion matrix, over [a row's index in `actual`, the predicted class].
    pairs: Counts
    pair_sizes: Counts
    # A sparse histogram over [class, whether a row is of it, the bin of the row's score for it].
    cells: Counts
    sizes: Counts

    @classmethod
    def of(cls, logits: Array, labels: Counts, predicted: Counts) -> Self:
        classes = logits.shape[1]
        is_own, indices = labels[:, None] == np.arange(classes), labels % (classes + 1)
        bins = np.searchsorted(EDGES, log_odds(logits), side="right")
        return cls(
            np.bincount(indices, minlength=classes + 1),
            *np.unique(indices * classes + predicted, return_counts=True),
            *np.unique((np.arange(classes) * 2 + is_own) * BINS + bins, return_counts=True),
        )

    @classmethod
    def total(cls, sites: Sequence[Self]) -> Self:
        return cls(
            np.sum([each.actual for each in sites], axis=0),
            *_add_sparse((each.pairs, each.pair_sizes) for each in sites),
            *_add_sparse((each.cells, each.sizes) for each in sites),
        )

    def is_consistent(self, classes: int) -> bool:
        """Tell whether these could be the counts of any rows at all."""
        if any(each.dtype.kind != "i" or (each < 0).any() for each in vars(self).values()):
            return False
        return bool(
            self.actual.shape == (classes + 1,)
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

    @property
    def auc(self) -> float | None:
        """Return the mean one-vs-rest AUC, or None if all rows are of one class."""
        areas = [
            own @ (np.cumsum(others) - others / 2) / (own.sum() * others.sum())
            for others, own in self._histogram
            if own.any() and others.any()
        ]
        return float(np.mean(areas)) if areas else None

    def best_threshold(self, positive: int, metric: str) -> float | None:
        """Return the median best threshold for `metric`, or None unless both classes occur."""
        others, own = self._histogram[positive]
        if not (own.any() and others.any()):
            return None
        true_positives = own.sum() - np.cumsum(own)[:-1]
        false_positives = others.sum() - np.cumsum(others)[:-1]
        if metric == "f1":
            scores = 2 * true_positives / (true_positives + false_positives + own.sum())
        else:
            scores = true_positives / own.sum() - false_positives / others.sum()
        best = np.flatnonzero(scores >= scores.max() - 1e-12)
        return float(1 / (1 + np.exp(-EDGES[best[len(best) // 2]])))

    @property
    def _histogram(self) -> Array:
        classes = len(self.actual) - 1
        return np.bincount(self.cells, self.sizes, classes * 2 * BINS).reshape(classes, 2, BINS)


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
