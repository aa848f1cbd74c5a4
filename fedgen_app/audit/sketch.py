"""The second exchange sends the scatter of the best predictors, in a bounded number of columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgen_app.audit.disclosure import Typical
from fedgen_app.audit.profiles import Pooled
from fedgen_app.audit.sample import PLAIN, Sample, centred, ratio, spans_of
from fedgen_app.common.arrays import Array

COLUMNS = 256
COLUMNS_PER_FEATURE = 32
ROWS_PER_COLUMN = 5
MIN_COLUMNS = 48


@dataclass(frozen=True)
class Sketch:
    """A sketch lists the features to examine, best first, and projects each one's inputs."""

    features: Array
    columns: Array  # of each feature
    weights: Array  # the projections, each `[inputs, columns]`, end to end

    @classmethod
    def choose(cls, pooled: Pooled) -> "Sketch":
        """Choose the features. While there is room, a narrow one keeps all its inputs."""
        budget = min(COLUMNS, max(MIN_COLUMNS, pooled.sampled.sum() // ROWS_PER_COLUMN))
        directions = min(len(pooled.classes) - 1, COLUMNS_PER_FEATURE)
        spans, widths = spans_of(pooled.widths), pooled.widths
        scores = np.array([np.sort(pooled.explained[at])[-directions:].sum() for at in spans])
        order = np.argsort(-scores, kind="stable")
        order = order[(pooled.by_feature(pooled.noise) > 0)[order]]  # without the constants
        columns = np.where(widths <= COLUMNS_PER_FEATURE, widths, directions)[order]
        if columns.sum() > budget:
            columns = np.minimum(columns, directions)
        fits = np.cumsum(columns) <= budget
        projections = [
            _projection(pooled, spans[feature], count).ravel()
            for feature, count in zip(order[fits], columns[fits], strict=True)
        ]
        return cls(order[fits], columns[fits], np.concatenate([[], *projections], dtype=np.float32))

    @cached_property
    def spans(self) -> list[slice]:
        return spans_of(self.columns)

    def roles(self, pooled: Pooled) -> Array:
        """Return each column's role. A projection has none."""
        spans = spans_of(pooled.widths)
        roles = [
            pooled.roles[spans[feature]] if count == pooled.widths[feature] else [PLAIN] * count
            for feature, count in zip(self.features, self.columns, strict=True)
        ]
        return np.concatenate(roles)

    def apply(self, inputs: Array, widths: Array) -> Array:
        spans, projections = spans_of(widths), spans_of(widths[self.features] * self.columns)
        parts = [
            inputs[:, spans[feature]] @ self.weights[projection].reshape(widths[feature], -1)
            for feature, projection in zip(self.features, projections, strict=True)
        ]
        return np.concatenate(parts, axis=1, dtype=np.float64)


def _projection(pooled: Pooled, span: slice, columns: int) -> Array:
    """Project onto the directions in which the classes differ most, shrinking noisy inputs."""
    scale = ratio(1, np.sqrt(pooled.noise[span]))
    if columns == len(scale):
        return np.diag(scale)
    offsets = pooled.offsets[:, span] * scale
    shrinkage = ratio(pooled.signal[span], np.square(offsets).mean(axis=0))
    directions = np.linalg.svd(offsets * shrinkage, full_matrices=False)[2][:columns]
    return directions.T * scale[:, None]


@dataclass(frozen=True)
class Scatter:
    """A scatter sums the products of the sketch's columns within each class and block of time."""

    triangles: Array  # one, or one for each half of the site
    dof: Array

    @classmethod
    def of(cls, sample: Sample, sketch: Sketch, halve_above: int) -> "Scatter":
        """Sum the products. A site with much of the data replies in halves, to cross-validate."""
        columns, halves = sketch.apply(sample.inputs, sample.widths), np.zeros_like(sample.labels)
        if len(columns) > halve_above:
            halves = np.unique(sample.clusters, return_inverse=True)[1] % 2
        triangles, dof = [], []
        for rows in (np.flatnonzero(halves == half) for half in np.unique(halves)):
            # Products with a column that stands out in only a few rows would reveal those rows.
            exceptions = sum(
                Typical.of(columns[own], sample.subjects[own], sample.min_count).exceptions
                for own in (np.intersect1d(rows, each) for each in sample.by_class())
                if (sample.subjects[own] >= 0).any()
            )
            is_common = exceptions >= sample.min_count
            residuals = centred(columns[rows], sample.cells[rows]) * is_common
            triangles.append((residuals.T @ residuals)[np.triu_indices(columns.shape[1])])
            dof.append(len(rows) - len(np.unique(sample.cells[rows])))
        return cls(np.array(triangles, dtype=np.float32), np.array(dof))
