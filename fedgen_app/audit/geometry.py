"""What the pooled means and scatter say: linear models, and how well one foretells another."""

from collections.abc import Sequence

import numpy as np

from fedgen_app.audit.profiles import Pooled
from fedgen_app.audit.sample import Array, ratio
from fedgen_app.audit.sketch import Scatter, Sketch

RIDGE = 0.02  # a column's variance within classes is about 1
FOLDS = 5
COUNTS_FROM = 0.2
MINOR_DIRECTION = 0.1  # as a share of the separation along the best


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

    def foretold(self, own: Array, rest: Array, in_any_way: bool) -> float:
        """The share of the variance of the columns `own`, within a class, that `rest` foretell.

        That is of their class scores, or `in_any_way` also of their best foretold direction.
        A fit is tried on sites that had no part in it, so dependent rows cannot flatter it.
        """
        if not len(rest):
            return 0
        scores, sums = self.discriminant(own)[0][own], np.zeros((1 + in_any_way, 3))
        for fold in self.folds:
            fitted = self.within - fold + RIDGE * np.eye(len(fold))
            slopes = np.linalg.solve(_part(fitted, rest), fitted[np.ix_(rest, own)])
            views = [scores]
            if in_any_way:
                whitening = np.linalg.inv(np.linalg.cholesky(_part(fitted, own)))
                explained = whitening @ fitted[np.ix_(own, rest)] @ slopes @ whitening.T
                views.append(whitening.T @ np.linalg.eigh(explained)[1][:, -1:])
            for total, view in zip(sums, views, strict=True):
                guess = slopes @ view
                total += [
                    np.sum(guess * (fold[np.ix_(rest, own)] @ view)),
                    np.sum(guess * (_part(fold, rest) @ guess)),
                    np.sum(view * (_part(fold, own) @ view)),
                ]
        shares = ratio(sums[:, 0].clip(min=0) ** 2, sums[:, 1] * sums[:, 2])
        return float(shares.max())

    def likeness(self, in_any_way: bool) -> Array:
        """For each two features, the largest correlation of their class scores, or of any kind."""
        whitening, spans = np.zeros_like(self.within), self.sketch.spans
        for span in spans:
            variances, axes = np.linalg.eigh(self.within[span, span])
            views = axes * ratio(1, np.sqrt(variances * (variances > RIDGE)))
            if not in_any_way:
                gaps = self.offsets[:, span] @ views
                separations, axes = np.linalg.eigh(gaps.T @ gaps)
                views = views @ axes * (separations >= MINOR_DIRECTION * separations[-1])
            whitening[span, span] = views
        white = whitening.T @ self.within @ whitening
        likeness = np.abs(white[np.ix_(*[[span.start for span in spans]] * 2)])
        for wide in np.flatnonzero(self.sketch.columns > 1):
            likeness[wide] = likeness[:, wide] = [
                np.linalg.norm(white[spans[wide], span], 2) for span in spans
            ]
        return likeness

    def completing(self, column: int, others: Array) -> Array:
        """Which of the `others` count in the best fit of a column."""
        covariance = _part(self.within, others) + RIDGE * np.eye(len(others))
        return np.abs(np.linalg.solve(covariance, self.within[others, column])) > COUNTS_FROM

    def chances(self, columns: Array, share: float) -> tuple[float, float]:
        """The line from a two-class score to the chance of the second class, which has `share`.

        A category's score is linear in that chance, where a number's is in its log odds.
        """
        separation, mixing = self.separation(columns), share * (1 - share)
        slope = mixing / (1 + mixing * separation)
        return share - slope * (share - 0.5) * separation, slope


def _part(matrix: Array, columns: Array) -> Array:
    return matrix[np.ix_(columns, columns)]


def _square(triangle: Array) -> Array:
    size = int(np.sqrt(2 * len(triangle)))
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = triangle
    return upper + np.triu(upper, 1).T
