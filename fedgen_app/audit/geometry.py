"""What the pooled means and scatter say: linear models, and how well one foretells another."""

from collections.abc import Sequence

import numpy as np

from fedgen_app.audit.profiles import Pooled
from fedgen_app.audit.sample import Array, ratio
from fedgen_app.audit.sketch import Scatter, Sketch

RIDGE = 0.02  # a column's variance within classes is about 1
FOLDS = 5


class Geometry:
    """A feature goes by its place in the sketch."""

    def __init__(self, pooled: Pooled, sketch: Sketch, scatters: Sequence[Scatter]) -> None:
        self.sketch = sketch
        self.places = range(len(sketch.features))
        self.means = sketch.apply(pooled.class_means, pooled.widths)
        self.offsets = self.means - self.means.mean(axis=0)
        freedom = max(1, sum(int(each.freedom.sum()) for each in scatters))
        triangles = [triangle for each in scatters for triangle in each.triangles]
        self.folds = [
            _square(np.array(triangles[first::FOLDS], dtype=np.float64).sum(axis=0)) / freedom
            for first in range(min(FOLDS, len(triangles)))
        ]
        self.within = np.sum(self.folds, axis=0)
        # A model that serves all sites has their differences for noise, too.
        self.noise = self.within + RIDGE * np.eye(len(self.within))
        for profile, rows in zip(pooled.profiles, pooled.sampled, strict=True):
            shifts = sketch.apply(profile.class_means[pooled.classes], pooled.widths) - self.means
            self.noise += shifts.T * rows @ shifts / pooled.sampled.sum()

    def columns(self, places: Sequence[int]) -> Array:
        return np.flatnonzero(np.repeat(np.isin(self.places, places), self.sketch.columns))

    def columns_without(self, places: Sequence[int]) -> Array:
        return np.setdiff1d(np.arange(len(self.within)), self.columns(places))

    def discriminant(self, columns: Array) -> tuple[Array, Array]:
        """The weights, `[columns, classes]`, and biases of a linear model that sees only these."""
        weights = np.zeros_like(self.offsets.T)
        weights[columns] = np.linalg.solve(_part(self.noise, columns), self.offsets.T[columns])
        midpoints = self.means - self.offsets / 2
        return weights, -(weights.T * midpoints).sum(axis=1)

    def separation(self, columns: Array) -> float:
        """The squared distance between two classes, on average, in standard deviations."""
        total = (self.discriminant(columns)[0].T * self.offsets).sum()
        return float(2 * total / (len(self.means) - 1))

    def foretold(self, own: Array, rest: Array) -> float:
        """The share of the variance of the columns `own`, within a class, that `rest` foretell.

        It is the larger for two views of them: their class scores, and their canonical direction.
        A fit is tried on sites that had no part in it, so dependent rows cannot flatter it.
        """
        if not len(rest):
            return 0
        scores, sums = self.discriminant(own)[0][own], np.zeros((2, 3))
        for fold in self.folds:
            fitted = self.within - fold + RIDGE * np.eye(len(fold))
            slopes = np.linalg.solve(_part(fitted, rest), fitted[np.ix_(rest, own)])
            whitening = np.linalg.inv(np.linalg.cholesky(_part(fitted, own)))
            explained = whitening @ fitted[np.ix_(own, rest)] @ slopes @ whitening.T
            canonical = whitening.T @ np.linalg.eigh(explained)[1][:, -1:]
            for total, view in zip(sums, (scores, canonical), strict=True):
                guess = slopes @ view
                total += [
                    np.sum(guess * (fold[np.ix_(rest, own)] @ view)),
                    np.sum(guess * (_part(fold, rest) @ guess)),
                    np.sum(view * (_part(fold, own) @ view)),
                ]
        return float(ratio(sums[:, 0].clip(min=0) ** 2, sums[:, 1] * sums[:, 2]).max())

    def likeness(self) -> Array:
        """For each two features, the largest correlation between any views of them."""
        whitening, spans = np.zeros_like(self.within), self.sketch.spans
        for span in spans:
            variances, axes = np.linalg.eigh(self.within[span, span])
            whitening[span, span] = axes * ratio(1, np.sqrt(variances * (variances > RIDGE)))
        white = whitening.T @ self.within @ whitening
        likeness = np.abs(white[np.ix_(*[[span.start for span in spans]] * 2)])
        for wide in np.flatnonzero(self.sketch.columns > 1):
            likeness[wide] = likeness[:, wide] = [
                np.linalg.norm(white[spans[wide], span], 2) for span in spans
            ]
        return likeness


def _part(matrix: Array, columns: Array) -> Array:
    return matrix[np.ix_(columns, columns)]


def _square(triangle: Array) -> Array:
    size = int(np.sqrt(2 * len(triangle)))
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = triangle
    return upper + np.triu(upper, 1).T
