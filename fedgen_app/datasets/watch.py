"""Smartwatch recordings of seven shoulder exercises: ten people, both arms, six axes at 50 Hz.

Burns, Leung, Hardisty, Whyne, Henry and McLachlin (2018), arXiv:1802.01489. The file comes with
the BSD-licensed `seglearn` package.
"""

import hashlib
import io
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from fedgen_app.config.settings import WindowSettings
from fedgen_app.datasets.table import Split, Table
from fedgen_app.datasets.windows import Recording, split_windows
from fedgen_app.errors import FedGenError

SHA256 = "eb122f23cdf06ef6bd6c6c5312958ec5cf9d038e2e6d457b8081662c75a42537"
REINSTALL = "Run: pip install --force-reinstall --no-deps seglearn==1.2.5"


class Watch:
    def __init__(self) -> None:
        self._data = _read(_locate())
        self._owners = [f"subject-{number:02d}" for number in self._data["subject"]]
        self.clients: list[str] = sorted(set(self._owners))
        self.classes: list[str] = list(self._data["y_labels"])

    def tables(self, client: str, window: WindowSettings, held_out: bool) -> dict[Split, Table]:
        recordings = [
            Recording(self._data["X"][index], self.classes[self._data["y"][index]])
            for index, owner in enumerate(self._owners)
            if owner == client
        ]
        return split_windows(recordings, self._data["X_labels"], window, held_out)


def _locate() -> Path:
    # Importing the package would bring scikit-learn with it, only to open one file.
    try:
        package = metadata.distribution("seglearn")
    except metadata.PackageNotFoundError:
        raise FedGenError(f"The watch data comes with the seglearn package. {REINSTALL}") from None
    return Path(str(package.locate_file("seglearn/data/watch_dataset.npy")))


@cache
def _read(file: Path) -> dict[str, Any]:
    content = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise FedGenError(f"{file} is missing or fails its checksum. {REINSTALL}")
    # The file is a pickle, so only the very bytes that passed the check are opened.
    data: dict[str, Any] = np.load(io.BytesIO(content), allow_pickle=True).item()
    return data
