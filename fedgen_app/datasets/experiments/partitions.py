"""Partition one pool of units (rows, groups, recordings or cases) into simulated clients."""

import numpy as np

from fedgen_app.common.arrays import Indices
from fedgen_app.config.data import PartitionSettings
from fedgen_app.datasets.table import rows_by_code

# Enough for a training, a validation and a test row.
MIN_UNITS = 10


def assign_units(classes: Indices, settings: PartitionSettings, seed: int) -> Indices:
    """Return each unit's client. There must be at least as many units as clients."""
    clients, generator = settings.clients or 1, np.random.default_rng(seed)
    if settings.method == "iid":
        return generator.permutation(len(classes)) % clients
    owners = np.empty(len(classes), dtype=np.int64)
    for units in rows_by_code(classes, int(classes.max()) + 1):
        shares = _dirichlet(settings.alpha, clients, generator)
        owners[units] = generator.choice(clients, len(units), p=shares)
    _top_up(owners, clients, generator)
    return owners


def _dirichlet(alpha: float, size: int, generator: np.random.Generator) -> np.ndarray:
    """Draw from a Dirichlet in log space, since a tiny alpha rounds every gamma draw to zero."""
    alpha = float(np.clip(alpha, 1e-100, 1e100))
    logs = np.log(generator.gamma(alpha + 1, size=size)) - generator.exponential(size=size) / alpha
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def _top_up(owners: Indices, clients: int, generator: np.random.Generator) -> None:
    """Move spare units to the clients that have too few. Drawing again might never end."""
    floor = min(MIN_UNITS, len(owners) // clients)
    by_client = rows_by_code(owners, clients)
    spare = np.concatenate([generator.permutation(units)[floor:] for units in by_client])
    receivers = np.repeat(np.arange(clients), [max(floor - len(units), 0) for units in by_client])
    # Kept in order, so that a client's new units tend to come from one donor, and stay skewed.
    owners[spare[np.sort(generator.choice(len(spare), len(receivers), replace=False))]] = receivers
