"""The watch data records seven shoulder exercises: ten people, both arms, six axes at 50 Hz.

Burns, Leung, Hardisty, Whyne, Henry and McLachlin (2018), arXiv:1802.01489. The file comes with
the BSD-licensed `seglearn` package.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgen_app.common.errors import FedGenError
from fedgen_app.config.data import WindowSettings
from fedgen_app.datasets.plan import Plan
from fedgen_app.datasets.public.packaged import read_packaged
from fedgen_app.datasets.table import Sequences, Split, Table

SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"

# Each split's range within a recording, in percent of its length.
Ranges = dict[Split, tuple[int, int]]
TRAINING_SITE: Ranges = {"train": (0, 70), "validation": (70, 80), "test": (80, 100)}
HELD_OUT_SITE: Ranges = {"train": (0, 0), "validation": (0, 0), "test": (0, 100)}


@dataclass(frozen=True)
class Recording:
    readings: NDArray[np.float64]  # [time, channels]
    label: str


class Watch:
    def __init__(self, window: WindowSettings) -> None:
        self._data = _read()
        self._window = window
        self._subjects = [f"subject-{number:02d}" for number in self._data["subject"]]
        self._tables: dict[str, dict[Split, Table]] = {}
        self.clients: list[str] = sorted(set(self._subjects))
        self.unseen: list[str] = []
        self.classes: list[str] = list(self._data["y_labels"])

    def row_counts(self, client: str, held_out: bool, plan: Plan) -> dict[Split, int]:
        return {split: len(table) for split, table in self._split(client, held_out).items()}

    def notices(self, client: str) -> list[str]:
        return []

    def sources(self, client: str) -> list[str]:
        return []

    def table(self, client: str, held_out: bool, split: Split, plan: Plan) -> Table:
        return self._split(client, held_out)[split]

    def _split(self, client: str, held_out: bool) -> dict[Split, Table]:
        if client not in self._tables:
            recordings = [
                Recording(self._data["X"][index], self.classes[self._data["y"][index]])
                for index, subject in enumerate(self._subjects)
                if subject == client
            ]
            tables = split_windows(recordings, self._data["X_labels"], self._window, held_out)
            if not len(tables["test" if held_out else "train"]):
                raise FedGenError(
                    f"{client} has too few readings for a window of {self._window.length}. "
                    "Lower data.window.length."
                )
            self._tables[client] = tables
        return self._tables[client]

    def close(self) -> None:
        pass


def split_windows(
    recordings: Sequence[Recording], channels: Sequence[str], window: WindowSettings, held_out: bool
) -> dict[Split, Table]:
    """Split each recording by time and then cut windows, so that no reading is in two splits."""
    tables, size = {}, window.length or 1
    for split, (begin, end) in (HELD_OUT_SITE if held_out else TRAINING_SITE).items():
        windows, labels, times, recording_ids = [], [], [], []
        for number, recording in enumerate(recordings):
            length = len(recording.readings)
            first, last = length * begin // 100, length * end // 100 - size
            for start in range(first, last + 1, window.stride):
                windows.append(recording.readings[start : start + size])
                labels.append(recording.label)
                times.append(start)
                recording_ids.append(number)
        readings = np.array(windows).reshape(-1, size, len(channels))
        columns = {name: Sequences.of(readings[:, :, index]) for index, name in enumerate(channels)}
        tables[split] = Table(
            columns,
            dict.fromkeys(columns, "signal"),
            np.array(labels, dtype=str),
            times=np.array(times, dtype=np.float64),
            recordings=np.array(recording_ids, dtype=np.int64),
        )
    return tables


@cache
def _read() -> dict[str, Any]:
    # The file is a pickle, so only the very bytes that passed the check are opened.
    content = read_packaged("seglearn==1.2.5", "data/watch_dataset.npy", SHA256)
    return np.load(io.BytesIO(content), allow_pickle=True).item()
