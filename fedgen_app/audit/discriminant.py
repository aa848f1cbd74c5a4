"""Fit linear discriminants, and regressions between features, to the pooled means and scatter."""

from collections.abc import Sequence

import numpy as np

from fedgen_app.audit.profiles import Pooled
from fedgen_app.audit.sample import ratio
from fedgen_app.audit.sketch import Scatter, Sketch
from fedgen_app.common.arrays import Array

RIDGE = 0.02  # a column's variance within classes is about 1
FOLDS = 5
MIN_COEFFICIENT = 0.2
MINOR_DIRECTION = 0.1  # as a share of the separation along the best


class DiscriminantAnalysis:
    """The analysis identifies each feature by its index in the sketch."""

    def __init__(self, pooled: Pooled, sketch: Sketch, scatters: Sequence[Scatter]) -> None:
        self.sketch = sketch
        self.indices = range(len(sketch.features))
        self.means = sketch.apply(pooled.class_means, pooled.widths)
        self.offsets = self.means - self.means.mean(axis=0)
        dof = max(1, sum(int(each.dof.sum()) for each in scatters))
        triangles = [triangle for each in scatters for triangle in each.triangles]
        folds = (np.array(triangles[first::FOLDS], dtype=np.float64) for first in range(FOLDS))
        self.folds = [symmetric(fold.sum(axis=0)) / dof for fold in folds if len(fold)]
        self.within = np.sum(self.folds, axis=0)
        # A model that serves all sites has their differences for noise, too.
        self.noise = self.within + RIDGE * np.eye(len(self.within))
        for profile, rows in zip(pooled.profiles, pooled.sampled, strict=True):
            shifts = sketch.apply(profile.class_means[pooled.classes], pooled.widths) - self.means
            self.noise += shifts.T * rows @ shifts / pooled.sampled.sum()

    def columns(self, indices: Sequence[int]) -> Array:
        return np.flatnonzero(np.repeat(np.isin(self.indices, indices), self.sketch.columns))

    def columns_without(self, indices: Sequence[int]) -> Array:
        return np.setdiff1d(np.arange(len(self.within)), self.columns(indices))

    def discriminant(self, columns: Array) -> tuple[Array, Array]:
        """Return the weights, `[columns, classes]`, and biases of a model of these columns."""
        weights = np.zeros_like(self.offsets.T)
        weights[columns] = np.linalg.solve(_submatrix(self.noise, columns), self.offsets.T[columns])
        midpoints = self.means - self.offsets / 2
        return weights, -(weights.T * midpoints).sum(axis=1)

    def separation(self, columns: Array) -> float:
        """Return the mean squared Mahalanobis distance between two classes."""
        total = (self.discriminant(columns)[0].T * self.offsets).sum()
        return float(2 * total / (len(self.means) - 1))

    def within_class_r2(self, own: Array, rest: Array, any_direction: bool) -> float:
        """Return the share of the within-class variance of the columns `own` that `rest` explain.

        That is along their class scores or, with `any_direction`, also their best explained one.
        Each fit is scored on held-out sites, so dependent rows cannot inflate it.
        """
        if not len(rest):
            return 0
        scores, sums = self.discriminant(own)[0][own], np.zeros((2 if any_direction else 1, 3))
        for fold in self.folds:
            fitted = self.within - fold + RIDGE * np.eye(len(fold))
            slopes = np.linalg.solve(_submatrix(fitted, rest), fitted[np.ix_(rest, own)])
            directions = [scores]
            if any_direction:
                whitening = np.linalg.inv(np.linalg.cholesky(_submatrix(fitted, own)))
                explained = whitening @ fitted[np.ix_(own, rest)] @ slopes @ whitening.T
                directions.append(whitening.T @ np.linalg.eigh(explained)[1][:, -1:])
            for total, direction in zip(sums, directions, strict=True):
                predicted = slopes @ direction
                total += [
                    np.sum(predicted * (fold[np.ix_(rest, own)] @ direction)),
                    np.sum(predicted * (_submatrix(fold, rest) @ predicted)),
                    np.sum(direction * (_submatrix(fold, own) @ direction)),
                ]
        return float(ratio(sums[:, 0].clip(min=0) ** 2, sums[:, 1] * sums[:, 2]).max())

    def correlations(self, any_direction: bool) -> Array:
        """Return each two features' canonical correlation, of class scores or in any direction."""
        whitening, spans = np.zeros_like(self.within), self.sketch.spans
        for span in spans:
            variances, axes = np.linalg.eigh(self.within[span, span])
            directions = axes * ratio(1, np.sqrt(variances * (variances > RIDGE)))
            if not any_direction:
                gaps = self.offsets[:, span] @ directions
                separations, axes = np.linalg.eigh(gaps.T @ gaps)
                directions = directions @ axes * (separations >= MINOR_DIRECTION * separations[-1])
            whitening[span, span] = directions
        whitened = whitening.T @ self.within @ whitening
        correlations = np.abs(whitened[np.ix_(*[[span.start for span in spans]] * 2)])
        for wide in np.flatnonzero(self.sketch.columns > 1):
            correlations[wide] = correlations[:, wide] = [
                np.linalg.norm(whitened[spans[wide], span], 2) for span in spans
            ]
        return correlations

    def predictors_of(self, column: int, others: Array) -> Array:
        """Flag the `others` that have a large coefficient in the regression of a column."""
        covariance = _submatrix(self.within, others) + RIDGE * np.eye(len(others))
        return np.abs(np.linalg.solve(covariance, self.within[others, column])) > MIN_COEFFICIENT

    def probability_line(self, columns: Array, share: float) -> tuple[float, float]:
        """Return the intercept and slope from a score to the probability of the second class.

        That class has `share`. A category's score is linear in the probability, not its log odds.
        """
        separation, variance = self.separation(columns), share * (1 - share)
        slope = variance / (1 + variance * separation)
        return share - slope * (share - 0.5) * separation, slope


def _submatrix(matrix: Array, columns: Array) -> Array:
    return matrix[np.ix_(columns, columns)]


def symmetric(triangle: Array) -> Array:
    size = int(np.sqrt(2 * len(triangle)))
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = triangle
    return upper + np.triu(upper, 1).T
