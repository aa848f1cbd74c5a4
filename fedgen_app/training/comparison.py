"""Compare several models on one client's rows, by their mean scores and paired differences."""

from dataclasses import dataclass

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.tasks.class_counts import softmax
from fedgen_app.training.scoring import stratified_means


def brier_scores(logits: Array, labels: Array) -> Array:
    """Return each row's squared error, which for two classes is that of one probability."""
    classes = logits.shape[1]
    errors = softmax(logits) - (labels[:, None] == np.arange(classes))
    return np.square(errors).sum(axis=1) / (2 if classes == 2 else 1)


@dataclass(frozen=True)
class RowScores:
    values: Array  # [rows, models]
    strata: Array  # each of which counts alike in a mean
    clusters: Array | None = None  # rows of one cluster are not independent

    @property
    def means(self) -> list[float]:
        return stratified_means(self.values, self.strata)

    def standard_errors(self, reference: int) -> list[float]:
        """Return the standard error of each model's mean difference from the reference model.

        It is the larger of those over rows and over clusters. A single row shows no spread, so its
        difference counts as all noise.
        """
        differences = self.values.astype(float) - self.values[:, reference, None]
        if len(differences) == 1:
            return np.abs(differences[0]).tolist()
        _, strata, sizes = np.unique(self.strata, return_inverse=True, return_counts=True)
        centred = differences - stratified_means(differences, strata)
        influences = centred / (sizes[strata] * len(sizes))[:, None]
        variances = _variance_of_sum(influences)
        if self.clusters is not None:
            names, codes = np.unique(self.clusters, return_inverse=True)
            sums = np.zeros((len(names), influences.shape[1]))
            np.add.at(sums, codes, influences)
            variances = np.maximum(variances, _variance_of_sum(sums))
        return np.sqrt(variances).tolist()


def _variance_of_sum(centred: Array) -> Array:
    return np.square(centred).sum(axis=0) * len(centred) / max(len(centred) - 1, 1)
