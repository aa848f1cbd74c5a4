"""The delivered model. One file holds the weights, the masks, the encoding and the class names."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fedgen_app.config.settings import ModelSettings
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.table import Columns
from fedgen_app.models.state import ModelState
from fedgen_app.network import initial_network
from fedgen_app.results.tensor_file import read_tensors, write_tensors
from fedgen_app.training.scoring import Scorer

# A feature counts as masked when less than this share of it reaches the network.
SUPPRESSED_BELOW = 0.05


@dataclass(frozen=True)
class SavedModel:
    settings: ModelSettings
    schema: Schema
    state: ModelState

    def write(self, file: Path) -> None:
        about = {"model": self.settings.model_dump(), "schema": self.schema.model_dump()}
        write_tensors(file, self.state, about)

    @classmethod
    def read(cls, file: Path) -> "SavedModel":
        state, about, _ = read_tensors(file)
        return cls(
            ModelSettings.model_validate(about["model"]),
            Schema.model_validate(about["schema"]),
            state,
        )

    def probabilities(self, columns: Columns) -> NDArray[np.float32]:
        """`[rows, classes]`, with the classes in the order of `schema.classes`."""
        network = initial_network(self.settings, self.schema, seed=0)
        scorer = Scorer(network, torch.tensor(self.schema.feature_of), self.state)
        return scorer.logits(torch.from_numpy(self.schema.encode(columns))).softmax(dim=1).numpy()

    @property
    def gates(self) -> dict[str, float]:
        """The share of each feature that reaches the network. Empty for a model without masks."""
        if self.state.masks is None:
            return {}
        shares = torch.tensor(self.state.masks).sigmoid().tolist()
        return dict(zip(self.schema.names, shares, strict=True))

    @property
    def suppressed(self) -> list[str]:
        return [name for name, gate in self.gates.items() if gate < SUPPRESSED_BELOW]

    @property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for name, values in sorted((self.state.learned | self.state.buffers).items()):
            digest.update(json.dumps([name, values.dtype.str, values.shape]).encode())
            digest.update(values.tobytes())
        return digest.hexdigest()
