"""Fit additive models of any few features by least squares, from each site's sums of products.

The design has the sketch's columns, which are linear, and the columns of the features' curves.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fedgen_app.audit.curves import Curve
from fedgen_app.audit.disclosure import Typical, hide_small_cells
from fedgen_app.audit.discriminant import symmetric
from fedgen_app.audit.sample import Sample, centred, ratio, spans_of
from fedgen_app.audit.sketch import Sketch
from fedgen_app.common.arrays import Array

CURVE_COLUMNS, MAX_CURVED_CLASSES = 96, 5
# The ridge penalty grows with the columns. A few must resolve a small difference of two dates, and
# many include rare ones, whose variance the sites' small cells hide.
RIDGE_COLUMNS, MIN_RIDGE, CURVE_VARIANCE, TINY = 1100, 1e-6, 0.05, 1e-9
FOLDS, MIN_SITES = 10, 3


@dataclass(frozen=True)
class Design:
    curved: Array  # the features
    curves: Array  # [their bins end to end, classes - 1]

    @classmethod
    def choose(cls, curves: Mapping[int, Curve], classes: int) -> "Design":
        room = CURVE_COLUMNS // (classes - 1) if classes <= MAX_CURVED_CLASSES else 0
        best = sorted(curves, key=lambda at: -curves[at].auc)[:room]
        tables = [np.empty((0, classes - 1)), *(curves[at].probabilities[:, 1:] for at in best)]
        return cls(np.array(best, dtype=np.int64), np.concatenate(tables, dtype=np.float32))

    def apply(self, sample: Sample, sketch: Sketch) -> Array:
        spans = spans_of(np.array([sample.binning(at).count for at in self.curved], dtype=np.int64))
        pairs = zip(self.curved, spans, strict=True)
        curves = (self.curves[span][sample.codes(at)] for at, span in pairs)
        return np.hstack([sketch.apply(sample.inputs, sample.widths), *curves])

    def owners(self, sketch: Sketch) -> Array:
        """Return the feature of each column."""
        linear = np.repeat(sketch.features, sketch.columns)
        return np.concatenate([linear, np.repeat(self.curved, self.curves.shape[1])])


@dataclass(frozen=True)
class Moments:
    """The columns are the design's, and then any quantity that is the label."""

    rows: Array  # by class
    means: Array  # [classes, columns]
    triangle: Array  # of the sums of products within classes

    @classmethod
    def of(cls, sample: Sample, sketch: Sketch, design: Design) -> "Moments":
        columns, k = design.apply(sample, sketch), sample.min_count
        if sample.quantities is not None:
            columns = np.column_stack([columns, sample.quantities])
        rows, classes = np.bincount(sample.labels, minlength=sample.classes), [*sample.by_class()]
        typical = [Typical.of(columns[own], sample.subjects[own], k) for own in classes]
        exact = np.array([columns[own].mean(axis=0) for own in classes])
        means = np.zeros((sample.classes, columns.shape[1]), dtype=np.float32)
        means[rows > 0] = hide_small_cells(exact, rows[rows > 0], typical, k)
        # Products with a column that stands out in only a few rows would reveal those rows.
        is_common = sum(each.exceptions for each in typical) >= k
        residuals = centred(columns, sample.labels) * is_common
        triangle = (residuals.T @ residuals)[np.triu_indices(columns.shape[1])]
        return cls(rows, means, triangle.astype(np.float32))


class Regressions:
    """Each site has its own intercept, so that label rates play no part.

    The targets are the quantity, or else an indicator of each class.
    """

    def __init__(
        self,
        sites: Sequence[Moments],
        sketch: Sketch,
        design: Design,
        classes: Array,
        weak: Collection[int] = (),
    ) -> None:
        self.owners, self._weak = design.owners(sketch), list(weak)
        width = len(self.owners)
        self._linear = sketch.columns.sum()
        self._variances = np.where(np.arange(width) < self._linear, 1, CURVE_VARIANCE)
        self.is_quantity = sites[0].means.shape[1] > width
        folds = (sites[first::FOLDS] for first in range(min(FOLDS, len(sites))))
        self._folds = [reduce(np.add, (self._scatter(e, classes) for e in fold)) for fold in folds]
        self.total = np.sum(self._folds, axis=0)
        self.rows = int(sum(each.rows.sum() for each in sites))
        self._targets = np.arange(width, len(self.total))
        triangles = np.array([each.triangle for each in sites]).sum(axis=0, dtype=np.float64)
        self._within = symmetric(triangles)[:width, :width] / self.rows
        counts = np.sum([each.rows[classes] for each in sites], axis=0)
        self.class_rows = np.maximum(counts, 1)
        sums = np.sum([(each.rows[:, None] * each.means)[classes] for each in sites], axis=0)
        self._class_means = ratio(sums, counts[:, None])[:, :width]
        # What lies between the sites counts when a feature is to give the label away.
        self.pooled = self._scatter(_pool(sites), classes)

    def columns(self, features: Collection[int]) -> Array:
        return np.flatnonzero(np.isin(self.owners, list(features)))

    def others(self, features: Collection[int]) -> Array:
        """Return the other features' columns, but for the weak ones, which would only overfit."""
        return np.flatnonzero(~np.isin(self.owners, [*features, *self._weak]))

    def unexplained(self, columns: Array, scatter: Array) -> float:
        """Return 1 - R², adjusted for the number of columns."""
        share = self._error(columns, self._fit(columns, scatter), scatter) / self._spread(scatter)
        return float(share * self.rows / max(self.rows - len(columns), 1))

    def discriminant(self, columns: Array) -> Array:
        """Return the logits' weights, `[design columns, classes]`, with the intercepts last."""
        centre, within = self._class_means.mean(axis=0), self._within[np.ix_(columns, columns)]
        offsets = self._class_means - centre
        noise = within + self._ridge(columns)
        weights = np.zeros(offsets.T.shape)
        weights[columns] = np.linalg.solve(noise, offsets.T[columns])
        return np.vstack([weights, -(weights.T * (centre + offsets / 2)).sum(axis=1)])

    def separation(self, columns: Array) -> float:
        """Return the mean squared Mahalanobis distance between two classes."""
        offsets = self._class_means - self._class_means.mean(axis=0)
        return float(2 * np.sum(self.discriminant(columns)[:-1].T * offsets) / (len(offsets) - 1))

    def held_out_gains(self, features: Collection[int], masked: Collection[int]) -> Array:
        """Return what masking the features adds to R² at each fold of sites, beside the `masked`.

        The result is empty if the sites are too few. Each gain is a share of all folds' variance.
        """
        if len(self._folds) < MIN_SITES:
            return np.empty(0)
        models = self.others(masked), self.others([*masked, *features])
        errors = [
            [self._error(each, self._fit(each, self.total - fold), fold) for each in models]
            for fold in self._folds
        ]
        return -np.diff(errors)[:, 0] / self._spread(self.total)

    def correlations(self, own: Array, rest: Array) -> tuple[float, float]:
        """Return the correlation of two models' predictions, and the part that the label explains.

        Those are equal if the features are independent within a class. For two independent causes
        of the label the first is zero.
        """
        total, targets = self.total, self._targets
        rest = rest[rest < self._linear]  # a curve's noise follows the label, and so would `own`
        first, second = self._fit(own, total), self._fit(rest, total)
        inverse = np.linalg.pinv(total[np.ix_(targets, targets)], rcond=1e-6, hermitian=True)
        explained = total[np.ix_(own, targets)] @ inverse @ total[np.ix_(targets, rest)]
        sizes = np.sum(first * total[np.ix_(own, targets)]) * np.sum(
            second * total[np.ix_(rest, targets)]
        )
        observed, expected = (
            float(ratio(np.sum(first * (each @ second)), np.sqrt(max(sizes, 0))))
            for each in (total[np.ix_(own, rest)], explained)
        )
        return observed, expected

    def _scatter(self, site: Moments, classes: Array) -> Array:
        """Return the sums of products about the site's mean, with the targets last."""
        rows, means = site.rows[classes], site.means[classes].astype(np.float64)
        scatter = symmetric(site.triangle)
        if not self.is_quantity:
            means, scatter = np.hstack([means, np.eye(len(rows))]), np.pad(scatter, (0, len(rows)))
        offsets = means - rows @ means / rows.sum()
        return scatter + offsets.T * rows @ offsets

    def _ridge(self, columns: Array) -> Array:
        return np.diag(self._variances[columns] * (MIN_RIDGE + (len(columns) / RIDGE_COLUMNS) ** 3))

    def _fit(self, columns: Array, scatter: Array) -> Array:
        gram = scatter[np.ix_(columns, columns)]
        ridge = self.rows * self._ridge(columns)
        return np.linalg.solve(gram + ridge, scatter[np.ix_(columns, self._targets)])

    def _error(self, columns: Array, weights: Array, scatter: Array) -> float:
        fitted = scatter[np.ix_(columns, columns)] @ weights
        saved = np.sum(weights * (2 * scatter[np.ix_(columns, self._targets)] - fitted))
        return self._spread(scatter) - float(saved)

    def _spread(self, scatter: Array) -> float:
        return max(float(np.diag(scatter)[self._targets].sum()), TINY)


def _pool(sites: Sequence[Moments]) -> Moments:
    """Return the moments that one site with all the rows would have."""
    rows = np.sum([each.rows for each in sites], axis=0)
    sums = np.sum([each.rows[:, None] * each.means for each in sites], axis=0)
    means, triangle = ratio(sums, rows[:, None]), np.zeros(len(sites[0].triangle))
    upper = np.triu_indices(means.shape[1])
    for site in sites:
        offsets = site.means - means
        triangle += site.triangle + (offsets.T * site.rows @ offsets)[upper]
    return Moments(rows, means, triangle)
