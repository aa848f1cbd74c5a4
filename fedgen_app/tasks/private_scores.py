"""Score a model by sums that one person moves by at most 1, and turn those into a task's counts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.tasks import residuals
from fedgen_app.tasks.base import Task
from fedgen_app.tasks.baselines import NAIVE
from fedgen_app.tasks.calibration import SCALES, platt_scaling
from fedgen_app.tasks.class_counts import log_odds
from fedgen_app.tasks.classification import Classification
from fedgen_app.tasks.numeric import as_tensor
from fedgen_app.tasks.regression import Regression
from fedgen_app.tasks.regression_counts import count_shapes
from fedgen_app.tasks.score_histograms import CENTRES, EDGES, influences, sigmoid
from fedgen_app.tasks.survival import Survival

Scored = TypeVar("Scored", bound=Task)

CONFUSION_SHARE = 0.15  # of a row's squared norm
SCORE_BINS, FILLED = 20, 4  # a bin's rows must be this many deviations of the noise
LARGEST_ERROR = 3.0  # in the label's standard deviations


@dataclass(frozen=True)
class PrivateScores(ABC, Generic[Scored]):
    task: Scored

    @property
    @abstractmethod
    def curvature(self) -> tuple[float, float]:
        """Return the loss's typical second derivative, and the squared norm of its slope."""

    @abstractmethod
    def edges(self, counts: Arrays | None = None) -> Array:
        """Return the edges of the histogram, placed by any counts of the same model elsewhere."""

    @abstractmethod
    def size(self, edges: Array) -> int: ...

    @abstractmethod
    def terms(
        self, outputs: Array, targets: Array, shares: Array, edges: Array, threshold: float | None
    ) -> Array:
        """Return the sums, in which each row has a norm of at most its share."""

    def fewest_rows(self, edges: Array, noise: float) -> float:
        """Return about the fewest rows whose scores show through the noise."""
        return float(FILLED * noise * self.size(edges) ** 0.5)

    @abstractmethod
    def counts(self, sums: Array, edges: Array, noise: float) -> Arrays | None:
        """Return None if the noise hides the rows."""


class _Classes(PrivateScores[Classification]):
    """The sums are a confusion matrix, and a histogram of the scores for each class."""

    @property
    def curvature(self) -> tuple[float, float]:
        spread = 1 - float(np.square(self.task.class_rows).sum()) / self.task.training_rows**2
        return max(spread, 0.02) / (self.task.outputs - 1), max(spread, 0.02)

    def edges(self, counts: Arrays | None = None) -> Array:
        if counts is None:
            return 2 * np.sinh(np.linspace(-2.2, 2.2, 2 * SCORE_BINS - 1))
        # Each class's rows weigh alike, or a rare class would lie in a bin or two.
        sides = self.task.to_dense(counts)["histogram"][self._ranked].sum(axis=0)
        shares = (sides / sides.sum(axis=1, keepdims=True).clip(min=1)).mean(axis=0).cumsum()
        return np.unique(
            CENTRES[shares.searchsorted(np.arange(1, SCORE_BINS) / SCORE_BINS * shares[-1])]
        )

    def size(self, edges: Array) -> int:
        classes = self.task.outputs
        return (classes + 1) * classes + len(self._ranked) * 2 * (len(edges) + 1)

    def terms(
        self, outputs: Array, targets: Array, shares: Array, edges: Array, threshold: float | None
    ) -> Array:
        classes, bins, ranked = self.task.outputs, len(edges) + 1, self._ranked
        pairs = targets % (classes + 1) * classes + self.task.predicted(outputs, threshold)
        sides = np.arange(len(ranked)) * 2 + (targets[:, None] == ranked)
        cells = sides * bins + edges.searchsorted(log_odds(outputs)[:, ranked], "right")
        confusion = np.bincount(pairs, shares, (classes + 1) * classes)
        histogram = np.bincount(cells.ravel(), shares.repeat(len(ranked)), len(ranked) * 2 * bins)
        return np.concatenate([CONFUSION_SHARE**0.5 * confusion, self._weight * histogram])

    def counts(self, sums: Array, edges: Array, noise: float) -> Arrays | None:
        classes = self.task.outputs
        confusion, found = np.split(sums, [(classes + 1) * classes])
        confusion = (confusion / CONFUSION_SHARE**0.5).reshape(-1, classes)
        confusion[-1] *= confusion[-1] > FILLED * noise / CONFUSION_SHARE**0.5  # of no known class
        confusion = np.array([_whole(each, each.sum()) for each in confusion])
        if (rows := confusion.sum()) < self.fewest_rows(edges, noise):
            return None
        found, noise = found.reshape(len(self._ranked), 2, -1) / self._weight, noise / self._weight
        found = found * (found.sum(axis=1, keepdims=True) > 2 * noise)
        histogram = np.zeros((classes, 2, len(CENTRES)))
        for own, sides in zip(self._ranked, found, strict=True):
            for side, total in enumerate([rows - confusion[own].sum(), confusion[own].sum()]):
                histogram[own, side] = _spread(_whole(sides[side], total), edges, EDGES)
        if classes == 2:
            histogram[0] = histogram[1, ::-1, ::-1]
        by_cell = influences(histogram)
        centres = EDGES.searchsorted(_middles(edges))
        # Noise in each bin widens the AUC's interval, as clustering would.
        excess = noise**2 * (by_cell[..., centres] ** 2).sum() * (2 if classes == 2 else 1)
        plain = (by_cell**2 * histogram).sum()
        errors = histogram * np.square(sigmoid(CENTRES) - [[0], [1]])
        dense = {
            "confusion": confusion,
            "histogram": histogram,
            "clusters": np.array([rows]),
            "squared_error": errors.sum().reshape(1),
            "scaled_losses": np.zeros(len(SCALES) * (classes > 2)),
            "variances": np.array([plain + excess, plain]) * rows**2,
            "hit_variances": np.zeros(2),
            "naive_hits": np.zeros((len(NAIVE), 1, 3)),
        }
        return self.task.from_dense(dense)

    @property
    def _ranked(self) -> Array:
        return np.arange(self.task.outputs == 2, self.task.outputs)

    @property
    def _weight(self) -> float:
        return float(((1 - CONFUSION_SHARE) / len(self._ranked)) ** 0.5)


class _Quantities(PrivateScores[Regression]):
    """The sums are of seven bounded figures of each row, and a histogram of the residuals."""

    # The largest of each: 1, covered, the error and its square, the label, its size and its square.
    BOUNDS = np.array([1, 1, *(LARGEST_ERROR ** np.array([1, 2, 1, 1, 2]))]) * 8**0.5

    @property
    def curvature(self) -> tuple[float, float]:
        return 1, 1

    def edges(self, counts: Arrays | None = None) -> Array:
        return 0.1 * np.sinh(np.linspace(-4.1, 4.1, SCORE_BINS + 5))

    def size(self, edges: Array) -> int:
        return len(self.BOUNDS) + len(edges) + 1

    def terms(
        self, outputs: Array, targets: Array, shares: Array, edges: Array, threshold: float | None
    ) -> Array:
        task = self.task
        bounds = (task.activation(as_tensor(outputs)).numpy() - task.centre) / task.scale
        (predicted, lower, upper), labels = bounds.T, targets[:, 0]
        errors, shown = np.nan_to_num([labels - predicted, labels]).clip(
            -LARGEST_ERROR, LARGEST_ERROR
        )
        covered = (lower <= labels) & (labels <= upper)
        figures = [shares**0, covered, np.abs(errors), errors**2, shown, np.abs(shown), shown**2]
        histogram = np.bincount(edges.searchsorted(errors), shares, len(edges) + 1)
        return np.concatenate([np.array(figures) @ shares / self.BOUNDS, histogram / 8**0.5])

    def counts(self, sums: Array, edges: Array, noise: float) -> Arrays | None:
        figures, histogram = np.split(sums, [len(self.BOUNDS)])
        rows, covered, absolute, squared, total, sizes, squares = figures * self.BOUNDS
        if (rows := round(rows)) < FILLED * noise * self.BOUNDS.max():
            return None
        absolute, squared, sizes, squares = np.maximum([absolute, squared, sizes, squares], 0)
        histogram = _whole(histogram * (histogram > 2 * noise), rows)
        spread = _spread(histogram, edges, residuals.EDGES[1:-1])
        dense = {key: np.zeros(shape) for key, shape in count_shapes(1).items() if key != "cells"}
        dense["sizes"][:] = rows
        dense["errors"][:3, 0] = absolute, squared, np.clip(covered, 0, rows)
        dense["mean"][0], dense["squares"][0] = total, squares
        dense["absolute"][-1, 0], dense["squared"][-1, 0] = (
            [rows, sizes, absolute],
            [rows, squares, squared],
        )
        # For normal errors, and with the noise's own share.
        sampled = [max(squared - absolute**2 / rows, 0), 4 * squared**2 / rows]
        dense["variances"][:] = sampled + (noise * self.BOUNDS[2:4]) ** 2 * [1, 2]
        return self.task.from_dense(dense | {"residuals": spread[None]})


class _Lifetimes(PrivateScores[Survival]):
    """The sums count rows by risk, time and event. Made-up rows with those counts are scored."""

    @property
    def curvature(self) -> tuple[float, float]:
        widths = np.diff([0, *self.task.cuts, max(self.task.times[-1], *self.task.cuts, 0)])
        share = float(np.clip(1 - np.exp(-widths @ self.task.hazards), 0.05, 1))
        return share, share

    def edges(self, counts: Arrays | None = None) -> Array:
        return np.array([-1.5, -0.9, -0.4, 0, 0.4, 0.9, 1.5])

    def size(self, edges: Array) -> int:
        return 2 * (len(edges) + 1) * (len(self._times) + 1)

    def terms(
        self, outputs: Array, targets: Array, shares: Array, edges: Array, threshold: float | None
    ) -> Array:
        cells = (targets[:, 1] > 0) * (len(edges) + 1) + edges.searchsorted(outputs[:, 0])
        cells = cells * (len(self._times) + 1) + self._times.searchsorted(targets[:, 0])
        return np.bincount(cells, shares, self.size(edges))

    def counts(self, sums: Array, edges: Array, noise: float) -> Arrays | None:
        if sums.sum() < self.fewest_rows(edges, noise):
            return None
        sizes = np.concatenate([_whole(e, e.sum()) for e in sums.reshape(2 * len(edges) + 2, -1)])
        shape = 2, len(edges) + 1, len(self._times) + 1
        events, risks, times = np.unravel_index(np.arange(len(sums)).repeat(sizes), shape)
        bounds = np.array([0, *self._times, 1.2 * self._times[-1]])
        times = bounds[times] + np.random.default_rng(0).random(len(times)) * np.diff(bounds)[times]
        outputs = np.zeros((len(times), self.task.outputs))
        outputs[:, 0] = _middles(edges)[risks]
        targets = self.task.encode_targets(np.column_stack([times, events]))
        return self.task.counts(outputs, targets, None)

    @property
    def _times(self) -> Array:
        return np.array(self.task.times[1::2])


def private_scores(task: Task) -> PrivateScores[Task]:
    kinds = {"classification": _Classes, "regression": _Quantities, "survival": _Lifetimes}
    return kinds[task.name](task)


def noisy_platt_scaling(sums: Array, edges: Array, noise: float) -> Array:
    """Return the calibration of two classes. Counts cut off at 0 would flatten its slope."""
    middles, weight = _middles(edges), (1 - CONFUSION_SHARE) ** 0.5
    sides, risks = sums[-2 * len(middles) :].reshape(2, -1) / weight, sigmoid(middles)
    # A bin counts for less where the noise outweighs the rows' own variance.
    variances = sides.sum(axis=0).clip(min=0) * risks * (1 - risks)
    sides = sides * variances / (variances + (noise / weight) ** 2)
    others, own = (np.bincount(EDGES.searchsorted(middles), each, len(CENTRES)) for each in sides)
    slope, intercept = platt_scaling(others, own)
    return np.array([[slope, slope], [0, intercept]])


def _whole(counts: Array, total: float) -> Array:
    """Round noisy counts to whole ones with this total. Cutting each off at 0 would add rows."""
    from scipy.optimize import isotonic_regression

    below = isotonic_regression(counts.cumsum()).x.clip(min=0)
    below = (
        below * max(total, 0) / below[-1]
        if below[-1]
        else np.linspace(0, max(total, 0), len(below))
    )
    return np.diff(below.round(), prepend=0).astype(np.int64)


def _middles(edges: Array) -> Array:
    return np.convolve(_with_ends(edges), [0.5, 0.5], "valid")


def _with_ends(edges: Array) -> Array:
    """Give the two open bins the width of two of their neighbours."""
    first, last = np.diff(edges)[[0, -1]] if len(edges) > 1 else (0.5, 0.5)
    return np.concatenate([[edges[0] - 2 * first], edges, [edges[-1] + 2 * last]])


def _spread(counts: Array, edges: Array, finer: Array) -> Array:
    """Spread each bin's rows evenly over the finer bins within it."""
    below = np.interp(finer, _with_ends(edges), np.append(0, counts.cumsum())).round()
    return np.diff(below, prepend=0, append=counts.sum())
