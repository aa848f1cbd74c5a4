"""Cluster the rows that depend on each other, which a standard error must count as one."""

import math
from typing import Any

import numpy as np

from fedgen_app.common.arrays import Array
from fedgen_app.config.data import DataSettings
from fedgen_app.datasets.table import Table

MIN_RECORDINGS, OVERLAPS_PER_CLUSTER = 4, 4


def cluster_rows(tables: list[Table], data: DataSettings) -> Array:
    """Cluster the rows by person or recording or, failing those, into consecutive runs."""
    by_people, count = tables[0].by_people, sum(map(len, tables))
    sources = concatenate_known([t.groups if t.by_people else t.recordings for t in tables])
    if sources is not None and (by_people or len(np.unique(sources)) >= MIN_RECORDINGS):
        return sources
    times = concatenate_known([each.times for each in tables])
    keys = [key for key in (times, sources) if key is not None]
    ranks = np.lexsort(keys).argsort() if keys else np.arange(count)
    overlap = max(tables[0].overlap, data.window.overlap)
    return ranks // max(math.isqrt(count), OVERLAPS_PER_CLUSTER * overlap)


def known_clusters(table: Table, data: DataSettings) -> Array | None:
    """Return the clusters, or None if nothing says that the rows depend on each other."""
    if table.by_people or table.times is not None or table.recordings is not None:
        return cluster_rows([table], data)
    return None


def concatenate_known(parts: list[Any]) -> Array | None:
    return None if parts[0] is None else np.concatenate(parts)
