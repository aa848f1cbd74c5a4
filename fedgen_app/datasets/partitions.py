"""Made-up clients from one pool of units: rows, groups, recordings or cases."""

import numpy as np

from fedgen_app.config.data import PartitionSettings
from fedgen_app.datasets.table import Indices, rows_by_code

# Enough for a training, a validation and a test row.
FEWEST_UNITS = 10


def deal(classes: Indices, settings: PartitionSettings, seed: int) -> Indices:
    """Each unit's client. There must be at least as many units as clients."""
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
    """In logarithms, since a tiny alpha rounds every gamma draw to zero."""
    alpha = float(np.clip(alpha, 1e-100, 1e100))
    logs = np.log(generator.gamma(alpha + 1, size=size)) - generator.exponential(size=size) / alpha
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def _top_up(owners: Indices, clients: int, generator: np.random.Generator) -> None:
    """Small clients take from those with units to spare. Drawing again might never end."""
    floor = min(FEWEST_UNITS, len(owners) // clients)
    held = rows_by_code(owners, clients)
    spare = np.concatenate([generator.permutation(units)[floor:] for units in held])
    takers = np.repeat(np.arange(clients), [max(floor - len(units), 0) for units in held])
    # Kept in order, so that a client's new units tend to come from one giver, and stay skewed.
    owners[spare[np.sort(generator.choice(len(spare), len(takers), replace=False))]] = takers
