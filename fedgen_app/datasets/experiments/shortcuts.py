"""An injected shortcut is a synthetic category that leaks the label, as in the FedGen paper."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fedgen_app.common.arrays import Indices
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.table import Table
from fedgen_app.tasks.class_labels import class_indices


def inject(
    table: Table, name: str, agreement: float, classes: Sequence[str], seed: int, cut: float = 0
) -> Table:
    """Add a category that has one value per class, and is right with probability `agreement`.

    A label without classes has two here: whether its last column is above `cut`.
    """
    if name in table.kinds:
        raise FedGenError(f"data.inject: there is already a feature '{name}'. Choose another name.")
    labels = table.labels
    true = class_indices(labels, classes) if labels.ndim == 1 else (labels[:, -1] > cut) * 1
    drawn = keep_or_flip(true, agreement, len(classes), seed)
    values = np.array([f"type-{index + 1}" for index in range(len(classes))])
    columns = ChainMap({name: values[drawn]}, cast(Any, table.columns))
    return replace(table, columns=columns, kinds={**table.kinds, name: "category"})


def keep_or_flip(true: Indices, agreement: float, classes: int, seed: int) -> Indices:
    """Keep each class with probability `agreement`, and otherwise draw another uniformly."""
    generator = np.random.default_rng(seed)
    other = (true + generator.integers(1, max(classes, 2), len(true))) % classes
    return np.where(generator.random(len(true)) < agreement, true, other)
