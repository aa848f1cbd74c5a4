"""The second exchange: how the strongest features vary together, in a bounded number of columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedgen_app.audit.disclosure import Usual
from fedgen_app.audit.profiles import Pooled
from fedgen_app.audit.sample import PLAIN, Array, Sample, centred, ratio, spans_of

COLUMNS = 256
COLUMNS_PER_FEATURE = 32
ROWS_PER_COLUMN = 5
FEWEST_COLUMNS = 48


@dataclass(frozen=True)
class Sketch:
    """The features to examine, strongest first, and a projection of each one's inputs."""

    features: Array
    columns: Array  # of each feature
    weights: Array  # the projections, each `[inputs, columns]`, end to end

    @classmethod
    def choose(cls, pooled: Pooled) -> "Sketch":
        """While there is room, a narrow feature keeps all its inputs."""
        room = min(COLUMNS, max(FEWEST_COLUMNS, pooled.sampled.sum() // ROWS_PER_COLUMN))
        directions = min(len(pooled.classes) - 1, COLUMNS_PER_FEATURE)
        spans, widths = spans_of(pooled.widths), pooled.widths
        strengths = np.array([np.sort(pooled.explained[at])[-directions:].sum() for at in spans])
        varying = pooled.by_feature(pooled.noise) > 0
        order = np.argsort(-strengths, kind="stable")
        order = order[varying[order]]
        columns = np.where(widths <= COLUMNS_PER_FEATURE, widths, directions)[order]
        if columns.sum() > room:
            columns = np.minimum(columns, directions)
        fits = np.cumsum(columns) <= room
        projections = [
            _projection(pooled, spans[feature], count).ravel()
            for feature, count in zip(order[fits], columns[fits], strict=True)
        ]
        return cls(order[fits], columns[fits], np.concatenate([[], *projections], dtype=np.float32))

    @cached_property
    def spans(self) -> list[slice]:
        return spans_of(self.columns)

    def roles(self, pooled: Pooled) -> Array:
        """Of each column. A projection has none."""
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
    """Onto the directions in which the classes differ most, with noisy inputs turned down."""
    scale = ratio(1, np.sqrt(pooled.noise[span]))
    if columns == len(scale):
        return np.diag(scale)
    offsets = pooled.offsets[:, span] * scale
    trust = ratio(pooled.signal[span], np.square(offsets).mean(axis=0))
    directions = np.linalg.svd(offsets * trust, full_matrices=False)[2][:columns]
    return directions.T * scale[:, None]


@dataclass(frozen=True)
class Scatter:
    """Sums of products of the sketch's columns, within each class and block of time."""

    triangles: Array  # one, or one for each half of the site
    freedom: Array

    @classmethod
    def of(cls, sample: Sample, sketch: Sketch, halve_above: int) -> "Scatter":
        """A site with much of the data answers in halves, so that one can check the other."""
        columns, halves = sketch.apply(sample.inputs, sample.widths), np.zeros_like(sample.labels)
        if len(columns) > halve_above:
            halves = np.unique(sample.clusters, return_inverse=True)[1] % 2
        triangles, freedom = [], []
        for rows in (np.flatnonzero(halves == half) for half in np.unique(halves)):
            # Products with a column that stands out in only a few rows would spell those rows out.
            exceptions = sum(
                Usual.of(columns[own], sample.holders[own], sample.floor).exceptions
                for own in (np.intersect1d(rows, each) for each in sample.by_class())
                if (sample.holders[own] >= 0).any()
            )
            residuals = centred(columns[rows], sample.cells[rows]) * (exceptions >= sample.floor)
            triangles.append((residuals.T @ residuals)[np.triu_indices(columns.shape[1])])
            freedom.append(len(rows) - len(np.unique(sample.cells[rows])))
        return cls(np.array(triangles, dtype=np.float32), np.array(freedom))
