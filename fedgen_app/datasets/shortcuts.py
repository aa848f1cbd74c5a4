"""Injected shortcuts: made-up categories that give the label away, as in the FedGen paper."""

from collections.abc import Sequence

import numpy as np

from fedgen_app.datasets.table import Table
from fedgen_app.errors import FedGenError


def inject(table: Table, name: str, agreement: float, classes: Sequence[str], seed: int) -> Table:
    """Add a category with one value per class.

    A row takes its own class's value with probability `agreement`, or else any other, evenly.
    """
    if name in table.columns:
        raise FedGenError(f"data.inject: there is already a feature '{name}'. Choose another name.")
    generator = np.random.default_rng(seed)
    own = np.array([classes.index(label) for label in table.labels], dtype=int)
    other = (own + generator.integers(1, len(classes), len(table))) % len(classes)
    chosen = np.where(generator.random(len(table)) < agreement, own, other)
    values = np.array([f"type-{index + 1}" for index in range(len(classes))])
    return Table(table.columns | {name: values[chosen]}, table.labels)
