"""Label noise, for experiments, gives a share of the rows another class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedgen_app.datasets.experiments.shortcuts import keep_or_flip
from fedgen_app.datasets.table import Table
from fedgen_app.tasks.class_labels import class_indices


def with_label_noise(table: Table, share: float, classes: Sequence[str], seed: int) -> Table:
    true = class_indices(table.labels, classes)
    drawn = keep_or_flip(true, 1 - share, len(classes), seed)
    # A class keeps a spelling that the site uses for it.
    names = dict(enumerate(classes)) | dict(zip(true.tolist(), table.labels.tolist(), strict=True))
    wrong = np.array([names[index] for index in range(len(classes))], dtype=object)[drawn]
    return replace(table, labels=np.where((drawn == true) | (true < 0), table.labels, wrong))
