"""Average the arrays and metrics in clients' replies."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord
from numpy.typing import NDArray

from fedgen_app.common.arrays import Arrays
from fedgen_app.queries.records import ROW_COUNT, START_LOSS, metrics_in, record_in, views_of

Aggregated = tuple[ArrayRecord | None, MetricRecord | None]  # what `aggregate_train` returns


def row_counts(replies: Sequence[Message]) -> list[int]:
    return [cast(int, metrics_in(reply.content)[ROW_COUNT]) for reply in replies]


def start_losses(replies: Sequence[Message]) -> NDArray[np.float64]:
    return np.array([metrics_in(reply.content)[START_LOSS] for reply in replies], np.float64)


def arrays_from(replies: Sequence[Message], record: str) -> list[Arrays]:
    return [views_of(record_in(reply.content, record, ArrayRecord)) for reply in replies]


def average_arrays(clients: Sequence[Arrays], rows: Sequence[float]) -> Arrays:
    """Return means weighted by rows. In double precision, unanimous values come back unchanged."""
    averaged = {}
    for name, first in clients[0].items():
        total = np.zeros(first.shape, dtype=np.float64)
        for arrays, count in zip(clients, rows, strict=True):
            total += np.multiply(arrays[name], count, dtype=np.float64)
        averaged[name] = np.asarray(total / sum(rows), dtype=first.dtype)
    return averaged


def combine_buffers(clients: Sequence[Arrays], rows: Sequence[int]) -> Arrays:
    """Average floats, such as BatchNorm statistics, and take the maximum of counters and flags."""
    combined: Arrays = {}
    for name, first in clients[0].items():
        if first.dtype.kind == "f":
            combined |= average_arrays([{name: each[name]} for each in clients], rows)
        else:
            combined[name] = np.asarray(np.max([each[name] for each in clients], axis=0))
    return combined


def dissimilarity(gradients: Sequence[Arrays], rows: Sequence[int]) -> float | None:
    """Return the FedGen paper's `B = sqrt(mean(|g_k|^2) / |mean(g_k)|^2)`, weighted by rows."""

    def squared_norm(arrays: Arrays) -> float:
        return sum(float(np.square(each, dtype=np.float64).sum()) for each in arrays.values())

    norm_of_mean = squared_norm(average_arrays(gradients, rows))
    mean_of_norms = np.average(list(map(squared_norm, gradients)), weights=rows)
    return float(np.sqrt(mean_of_norms / norm_of_mean)) if norm_of_mean else None


def average_metrics(replies: Sequence[Message]) -> MetricRecord:
    """Return each metric's mean, weighted by the clients' rows."""
    records = [metrics_in(reply.content) for reply in replies]
    rows = row_counts(replies)
    values = {name: [each[name] for each in records] for name in records[0] if name != ROW_COUNT}
    return MetricRecord({name: float(np.average(values[name], weights=rows)) for name in values})
