"""Label noise, for experiments: a share of the rows take another class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedgen_app.datasets.shortcuts import own_or_other
from fedgen_app.datasets.table import Table
from fedgen_app.tasks.class_labels import class_indices


def with_label_noise(table: Table, share: float, classes: Sequence[str], seed: int) -> Table:
    own = class_indices(table.labels, classes)
    chosen = own_or_other(own, 1 - share, len(classes), seed)
    # A class keeps a spelling that the site uses for it.
    spelt = dict(enumerate(classes)) | dict(zip(own.tolist(), table.labels.tolist(), strict=True))
    wrong = np.array([spelt[place] for place in range(len(classes))], dtype=object)[chosen]
    return replace(table, labels=np.where((chosen == own) | (own < 0), table.labels, wrong))
