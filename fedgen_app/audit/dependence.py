"""Estimate the covariance between rows of one patient, recording or stretch of time.

A residual is taken as a row's own noise plus an effect that its cluster shares. The two variances
follow from two sums of squares and their exact expectations (Rao's MINQUE with a prior of zero).
"""

from dataclasses import dataclass

import numpy as np

from fedgen_app.audit.sample import centred, sum_by
from fedgen_app.common.arrays import Array

# A shared effect within this many standard errors of zero counts as none.
NEGLIGIBLE = 1.5


def dependence_sums(values: Array, cells: Array, clusters: Array) -> tuple[Array, Array]:
    """Return two sums of squares for each column, and the coefficients of their expectations."""
    residuals = centred(values, cells)
    cells, clusters = (np.unique(each, return_inverse=True)[1] for each in (cells, clusters))
    counts = np.zeros((clusters.max() + 1, cells.max() + 1))
    np.add.at(counts, (clusters, cells), 1)
    sizes, scaled = counts.sum(axis=1), counts / np.sqrt(counts.sum(axis=0))
    absorbed = np.square(scaled).sum(axis=1)  # by the cells' means
    design = [
        len(cells) - counts.shape[1],
        (sizes - absorbed).sum(),
        (sizes * (sizes - 2 * absorbed)).sum() + np.square(scaled.T @ scaled).sum(),
    ]
    squares = [np.square(each).sum(axis=0) for each in (residuals, sum_by(clusters, residuals))]
    return np.array(squares), np.array(design)


def pairs_in(clusters: Array) -> int:
    """Count the ordered pairs of rows that share a cluster."""
    sizes = np.bincount(clusters)
    return int((sizes * (sizes - 1)).sum())


@dataclass(frozen=True)
class Dependence:
    shared: float  # the covariance of two rows of a cluster
    dof: float  # the degrees of freedom of that estimate

    @classmethod
    def estimate(cls, squares: Array, design: Array) -> "Dependence":
        """Estimate one column's covariance from the sites' total of `dependence_sums`."""
        rows, first, second = design
        information = second - first**2 / max(rows, 1)
        if information < 1:
            return cls(0, np.inf)
        shared = (squares[1] - squares[0] * first / rows) / information
        if shared <= NEGLIGIBLE * np.sqrt(2 / information) * squares[0] / rows:
            return cls(0, np.inf)
        return cls(float(shared), float(first**2 / second))
