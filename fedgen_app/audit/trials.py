"""In the third exchange each site evaluates the pooled linear models on its own rows."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from fedgen_app.audit.dependence import dependence_sums, pairs_in
from fedgen_app.audit.disclosure import in_large_cells, random_round
from fedgen_app.audit.sample import Sample, sum_by
from fedgen_app.audit.sketch import Sketch
from fedgen_app.audit.slopes import Association, binary_association, numeric_association
from fedgen_app.common.arrays import Array

EPSILON = 0.01  # keeps a probability's log odds finite


@dataclass(frozen=True)
class Probes:
    """Probes are linear models on the sketch's columns. Their last axis is of `classes`."""

    classes: Array
    single_weights: Array  # [columns, classes]: each feature's model, one below the other
    single_biases: Array  # [features, classes]
    joint_weights: Array  # [models, columns, classes]: all features, then all but a few
    joint_biases: Array
    sloped: Array  # the features whose slopes are wanted: of one column, unless classes are two
    lines: Array  # [sloped features, 2]: from a score to a probability, or zeros to leave it as is
    means: Array  # [classes, columns]


@dataclass(frozen=True)
class Trial:
    """A hit is a row that a feature's own model gets right. Units are blocks, then the site."""

    rows: Array  # [blocks, classes]
    hits: Array  # [blocks, classes, features]
    pairs: Array  # [units]: of rows in one cluster
    squares: Array  # these two as in `dependence_sums`
    design: Array
    slopes: Array  # [units, sloped features, the fields of an Association]
    joint_hits: Array  # [classes, models]

    @classmethod
    def of(cls, sample: Sample, sketch: Sketch, probes: Probes) -> "Trial | None":
        k = sample.min_count
        if not (kept := in_large_cells(sample.cells, sample.subjects, k)).any():
            return None
        columns = sketch.apply(sample.inputs, sample.widths)[kept]
        labels = np.searchsorted(probes.classes, sample.labels[kept])
        blocks = np.unique(sample.blocks[kept], return_inverse=True)[1]
        clusters, shape = sample.clusters[kept], (blocks.max() + 1, len(probes.classes))
        cells = blocks * shape[1] + labels

        def scores(index: int) -> Array:
            span = sketch.spans[index]
            return columns[:, span] @ probes.single_weights[span] + probes.single_biases[index]

        indices = range(len(sketch.features))
        hits = np.column_stack([scores(index).argmax(axis=1) == labels for index in indices])
        joint = zip(probes.joint_weights, probes.joint_biases, strict=True)
        correct = [(columns @ weights + bias).argmax(axis=1) == labels for weights, bias in joint]
        units = [*(blocks == block for block in range(shape[0])), blocks >= 0]

        def slope(index: int, line: Array, unit: Array) -> Association:
            if len(probes.classes) == 2:
                margins = np.diff(scores(index)[unit])[:, 0]
                if line.any():
                    margins = logit((line[0] + line[1] * margins).clip(EPSILON, 1 - EPSILON))
                return binary_association(margins, labels[unit] == 1, clusters[unit])
            column = sketch.spans[index].start
            expected = probes.means[labels[unit], column]
            return numeric_association(columns[unit, column], expected, clusters[unit])

        def slopes_in(unit: Array) -> list[Association]:
            return [slope(*each, unit) for each in zip(probes.sloped, probes.lines, strict=True)]

        slopes = list(map(slopes_in, units[:-1]))
        # A single block is the whole site.
        slopes.append(slopes_in(units[-1]) if shape[0] > 1 else slopes[0])
        rows = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        counts = sum_by(cells, hits, rows.size).reshape(*shape, -1)
        generator = sample.generator()
        rounded = [random_round(*each, k, generator) for each in zip(counts, rows, strict=True)]
        joint_hits = sum_by(labels, np.column_stack(correct), shape[1])
        return cls(
            rows,
            np.array(rounded, dtype=np.float32),
            np.array([pairs_in(clusters[unit]) for unit in units]),
            *dependence_sums(hits, cells, clusters),
            np.reshape(slopes, (len(units), len(probes.sloped), len(Association()))),
            random_round(joint_hits, rows.sum(axis=0), k, generator),
        )
