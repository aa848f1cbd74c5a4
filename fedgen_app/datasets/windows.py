"""Cutting recordings into windows, and summarising a window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedgen_app.config.settings import WindowSettings
from fedgen_app.datasets.table import Split, Table

# Each split's stretch of a recording, in percent of its length.
Stretches = dict[Split, tuple[int, int]]
TRAINING_SITE: Stretches = {"train": (0, 70), "validation": (70, 80), "test": (80, 100)}
HELD_OUT_SITE: Stretches = {"train": (0, 0), "validation": (0, 0), "test": (0, 100)}


@dataclass(frozen=True)
class Recording:
    readings: NDArray[np.float64]  # [time, channels]
    label: str


def split_windows(
    recordings: Sequence[Recording], channels: Sequence[str], window: WindowSettings, held_out: bool
) -> dict[Split, Table]:
    """Windows overlap, so time is split first: no reading lands in two splits."""
    tables = {}
    for split, (begin, end) in (HELD_OUT_SITE if held_out else TRAINING_SITE).items():
        windows, labels = [], []
        for recording in recordings:
            length = len(recording.readings)
            stretch = recording.readings[length * begin // 100 : length * end // 100]
            for start in range(0, len(stretch) - window.length + 1, window.step):
                windows.append(stretch[start : start + window.length])
                labels.append(recording.label)
        readings = np.array(windows).reshape(-1, window.length, len(channels))
        columns = {name: readings[:, :, index] for index, name in enumerate(channels)}
        tables[split] = Table(columns, np.array(labels, dtype=str))
    return tables


def summarise(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Twelve numbers per `[rows, time]` window: its level, its spread and how fast it moves.

    Saved models depend on these and their order.
    """
    mean = signal.mean(axis=1, keepdims=True)
    changes = np.diff(signal, axis=1)
    crossings = np.diff(signal > mean, axis=1)
    return np.column_stack(
        [
            mean,
            signal.std(axis=1),
            *np.quantile(signal, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], axis=1),
            np.abs(changes).mean(axis=1),
            changes.std(axis=1),
            crossings.mean(axis=1),
        ]
    )
