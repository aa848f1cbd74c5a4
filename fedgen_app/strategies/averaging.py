"""Combining what clients send back."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from flwr.app import Message, MetricRecord
from numpy.typing import NDArray

from fedgen_app.models.state import Arrays
from fedgen_app.queries.records import ROW_COUNT, START_LOSS, arrays_in, metrics_in, views_of


def row_counts(replies: Sequence[Message]) -> list[int]:
    return [cast(int, metrics_in(reply.content)[ROW_COUNT]) for reply in replies]


def start_losses(replies: Sequence[Message]) -> NDArray[np.float64]:
    return np.array([metrics_in(reply.content)[START_LOSS] for reply in replies], np.float64)


def arrays_from(replies: Sequence[Message], record: str) -> list[Arrays]:
    return [views_of(arrays_in(reply.content)[record]) for reply in replies]


def average_arrays(clients: Sequence[Arrays], rows: Sequence[float]) -> Arrays:
    """Means weighted by rows. Double precision returns a value on which all agree unchanged."""
    averaged = {}
    for name, first in clients[0].items():
        total = np.zeros(first.shape, dtype=np.float64)
        for arrays, count in zip(clients, rows, strict=True):
            total += np.multiply(arrays[name], count, dtype=np.float64)
        averaged[name] = np.asarray(total / sum(rows), dtype=first.dtype)
    return averaged


def combine_buffers(clients: Sequence[Arrays], rows: Sequence[int]) -> Arrays:
    """Floats, such as BatchNorm statistics, are averaged. Counters and flags take the maximum."""
    floats = [name for name, values in clients[0].items() if values.dtype.kind == "f"]
    averaged = average_arrays([{name: each[name] for name in floats} for each in clients], rows)
    return {
        name: averaged[name]
        if name in averaged
        else np.asarray(np.max([each[name] for each in clients], axis=0))
        for name in clients[0]
    }


def dissimilarity(gradients: Sequence[Arrays], rows: Sequence[int]) -> float | None:
    """The FedGen paper's `B = sqrt(mean(|g_k|^2) / |mean(g_k)|^2)`, with means by rows."""

    def square(arrays: Arrays) -> float:
        return sum(float(np.square(each, dtype=np.float64).sum()) for each in arrays.values())

    whole = square(average_arrays(gradients, rows))
    apart = np.average(list(map(square, gradients)), weights=rows)
    return float(np.sqrt(apart / whole)) if whole else None


def average_metrics(replies: Sequence[Message]) -> MetricRecord:
    """Each metric's mean over the clients' rows."""
    records = [metrics_in(reply.content) for reply in replies]
    rows = row_counts(replies)
    return MetricRecord(
        {
            name: float(np.average([cast(float, each[name]) for each in records], weights=rows))
            for name in records[0]
            if name != ROW_COUNT
        }
    )
