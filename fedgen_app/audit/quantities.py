"""Let the audit treat bins of a quantity as classes."""

import numpy as np

from fedgen_app.common.arrays import Array

MIN_VALUES, ROWS_SAMPLED, MIN_BIN_ROWS = 20, 200, 30


def without_label_within_bins(inputs: Array, labels: Array, bins: Array) -> Array:
    """Take out of each continuous input what the label explains of it within its bin.

    Otherwise a noisy copy of the label would seem related to every real feature.
    """
    sample = np.sort(inputs[:: max(1, len(inputs) // ROWS_SAMPLED)], axis=0)
    is_continuous = np.count_nonzero(np.diff(sample, axis=0), axis=0) >= MIN_VALUES
    for rows in (np.flatnonzero(bins == each) for each in np.unique(bins)):
        centred = labels[rows] - labels[rows].mean()
        if len(rows) >= MIN_BIN_ROWS and centred.any():
            slopes = centred @ inputs[rows] / (centred @ centred)
            inputs[rows] -= np.outer(centred, slopes * is_continuous)
    return inputs
