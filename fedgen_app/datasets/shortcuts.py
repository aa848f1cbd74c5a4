"""Injected shortcuts: made-up categories that give the label away, as in the FedGen paper."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.table import Indices, Table
from fedgen_app.tasks.class_labels import class_indices


def inject(table: Table, name: str, agreement: float, classes: Sequence[str], seed: int) -> Table:
    """Add a category with one value per class.

    A row takes its own class's value with probability `agreement`, or else any other, evenly.
    """
    if name in table.kinds:
        raise FedGenError(f"data.inject: there is already a feature '{name}'. Choose another name.")
    own = class_indices(table.labels, classes)
    chosen = own_or_other(own, agreement, len(classes), seed)
    values = np.array([f"type-{index + 1}" for index in range(len(classes))])
    columns = ChainMap({name: values[chosen]}, cast(Any, table.columns))
    return replace(table, columns=columns, kinds={**table.kinds, name: "category"})


def own_or_other(own: Indices, agreement: float, classes: int, seed: int) -> Indices:
    generator = np.random.default_rng(seed)
    other = (own + generator.integers(1, max(classes, 2), len(own))) % classes
    return np.where(generator.random(len(own)) < agreement, own, other)
