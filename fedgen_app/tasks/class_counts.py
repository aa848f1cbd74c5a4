"""Classification metrics from counts, which clients can add up without sharing a row."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]

# Scores are counted in bins of log-odds, which are narrowest near even odds.
BINS = 1024
EDGES = np.sinh(np.linspace(-4.2, 4.2, BINS - 1))


@dataclass(frozen=True)
class ClassificationCounts:
    actual: Counts  # rows by class, with one more place for classes that the model lacks
    # A sparse confusion matrix, over [a row's place in `actual`, the class picked for it].
    pairs: Counts
    pair_sizes: Counts
    # A sparse histogram over [class, whether a row is of it, the bin of the row's score for it].
    cells: Counts
    sizes: Counts

    @classmethod
    def of(cls, logits: NDArray[Any], labels: Counts, picks: Counts) -> "ClassificationCounts":
        classes = logits.shape[1]
        is_own, places = labels[:, None] == np.arange(classes), labels % (classes + 1)
        bins = np.searchsorted(EDGES, log_odds(logits), side="right")
        return cls(
            np.bincount(places, minlength=classes + 1),
            *np.unique(places * classes + picks, return_counts=True),
            *np.unique((np.arange(classes) * 2 + is_own) * BINS + bins, return_counts=True),
        )

    @classmethod
    def total(cls, tallies: Iterable["ClassificationCounts"]) -> "ClassificationCounts":
        tallies = list(tallies)
        return cls(
            np.sum([each.actual for each in tallies], axis=0),
            *_merged((each.pairs, each.pair_sizes) for each in tallies),
            *_merged((each.cells, each.sizes) for each in tallies),
        )

    def adds_up(self, classes: int) -> bool:
        """Whether these could be the counts of any rows at all."""
        if any(each.dtype.kind != "i" or (each < 0).any() for each in vars(self).values()):
            return False
        return bool(
            self.actual.shape == (classes + 1,)
            and self.pairs.shape == self.pair_sizes.shape == (len(self.pairs),)
            and self.cells.shape == self.sizes.shape == (len(self.cells),)
            and (self.pairs < (classes + 1) * classes).all()
            and (self.cells < classes * 2 * BINS).all()
            and (self._by_class(self.confusion[0], self.pair_sizes) == self.actual).all()
            and self.sizes.sum() == self.actual.sum() * classes
        )

    @property
    def confusion(self) -> tuple[Counts, Counts, Counts]:
        """For each pair that occurs: the actual class, the predicted one, and the rows."""
        return *np.divmod(self.pairs, len(self.actual) - 1), self.pair_sizes

    @property
    def predicted(self) -> Counts:
        return self._by_class(*self.confusion[1:])

    @property
    def correct(self) -> Counts:
        actual, picks, rows = self.confusion
        return self._by_class(actual, rows * (actual == picks))

    def _by_class(self, places: Counts, rows: Counts) -> Counts:
        return np.bincount(places, rows, len(self.actual)).astype(np.int64)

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
        """Over the classes that occur or are predicted."""
        both = self.actual + self.predicted
        return float(np.mean(2 * self.correct[both > 0] / both[both > 0]))

    @property
    def auc(self) -> float | None:
        """The mean of each class against the rest, or None if all rows are of one class."""
        areas = [
            own @ (np.cumsum(others) - others / 2) / (own.sum() * others.sum())
            for others, own in self._histogram
            if own.any() and others.any()
        ]
        return float(np.mean(areas)) if areas else None

    def best_threshold(self, positive: int, goal: str) -> float | None:
        """The middle of those that serve `goal` best, or None unless both classes occur."""
        others, own = self._histogram[positive]
        if not (own.any() and others.any()):
            return None
        found, alarms = (each.sum() - np.cumsum(each)[:-1] for each in (own, others))
        if goal == "f1":
            merit = 2 * found / (found + alarms + own.sum())
        else:
            merit = found / own.sum() - alarms / others.sum()
        best = np.flatnonzero(merit >= merit.max() - 1e-12)
        return float(1 / (1 + np.exp(-EDGES[best[len(best) // 2]])))

    @property
    def _histogram(self) -> NDArray[Any]:
        classes = len(self.actual) - 1
        return np.bincount(self.cells, self.sizes, classes * 2 * BINS).reshape(classes, 2, BINS)


def _merged(sparse: Iterable[tuple[Counts, Counts]]) -> tuple[Counts, Counts]:
    cells, sizes = map(np.concatenate, zip(*sparse, strict=True))
    cells, places = np.unique(cells, return_inverse=True)
    return cells, np.bincount(places, sizes).astype(np.int64)


def accuracies(labels: Counts, picks: Counts, balanced: bool) -> list[float]:
    """Of several models' picks, `[rows, models]`: as tallies give them, without the histograms."""
    right = picks == labels[:, None]
    groups = [right[labels == each] for each in np.unique(labels)] if balanced else [right]
    total: Any = sum(group.sum(axis=0) / len(group) for group in groups)
    return list((total / len(groups)).tolist())


def softmax(logits: NDArray[Any]) -> NDArray[np.float64]:
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def log_odds(logits: NDArray[Any]) -> NDArray[np.float64]:
    shares = softmax(logits).clip(1e-15, 1 - 1e-15)
    return np.subtract(np.log(shares), np.log1p(-shares), dtype=np.float64)


def predicted_classes(
    logits: NDArray[Any], positive: int | None, threshold: float | None
) -> Counts:
    """The likeliest class or, of two, the `positive` one if its probability reaches `threshold`."""
    if threshold is None or positive is None:
        return np.asarray(logits.argmax(axis=1), dtype=np.int64)
    return np.where(softmax(logits)[:, positive] >= threshold, positive, 1 - positive)
