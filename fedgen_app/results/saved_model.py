"""A saved model is one file with the weights, the masks, the encoding and the class names."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, InstanceOf, TypeAdapter

from fedgen_app.builders.network import initial_network
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.common.migrations import migrate_model
from fedgen_app.config.data import DataSettings
from fedgen_app.config.settings import ModelSettings
from fedgen_app.datasets.features.numeric import Signal
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.table import Columns
from fedgen_app.models.state import CALIBRATION, ModelState
from fedgen_app.queries.personal import PersonalRecord
from fedgen_app.results.folder import write_atomic
from fedgen_app.results.scores import SUPPRESSED_BELOW
from fedgen_app.results.tensor_file import checksum, encode_tensors, read_tensors
from fedgen_app.training.batches import LazyInputs
from fedgen_app.training.scoring import Scorer


@dataclass(frozen=True)
class SavedModel:
    settings: Annotated[ModelSettings, Field(alias="model")]
    schema: Schema
    state: InstanceOf[ModelState]
    data: DataSettings | None = None
    clients: list[str] = field(default_factory=list)
    threshold: float | None = None
    personalised: bool = False  # whether the run left clients with models of their own
    record: PersonalRecord | None = None  # if this is one of those

    def write(self, file: Path) -> None:
        write_atomic(file, self.to_bytes())

    def to_bytes(self) -> bytes:
        header = _ADAPTER.dump_python(self, exclude={"state"}, by_alias=True)
        if self.data:  # a model gets passed on, and need not reveal its training files' paths
            header["data"] |= {"train": [Path(each).name for each in self.data.train], "test": []}
        network = self.settings.network_for(len(self.schema.row_shape))
        if network != self.settings.name:  # so that a later default cannot change this model
            header["model"] |= {"name": network, "windows": None}
        # It is no tensor, so that other tools find only the network's own and the masks.
        buffers = dict(self.state.buffers)
        header["calibration"] = (
            buffers.pop(CALIBRATION).tolist() if CALIBRATION in buffers else None
        )
        return encode_tensors(replace(self.state, buffers=buffers), header)

    @classmethod
    def read(cls, file: Path) -> "SavedModel":
        state, header, _ = read_tensors(file)
        if "model" not in header:
            raise FedGenError(f"{file} is not a delivered model. Name the run's folder.")
        with wrap_errors(f"{file} is damaged"):
            if calibration := header.get("calibration"):
                state = state.calibrated(np.array(calibration))
            return _ADAPTER.validate_python(migrate_model(header) | {"state": state})

    @cached_property
    def reading(self) -> DataSettings:
        """Return the settings for reading a new file. Built-in data takes a long table."""
        if self.data and not self.data.dataset:
            return self.data
        lengths = [each.length for each in self.schema.features if isinstance(each, Signal)]
        window = {"length": lengths[0], "step": self.data.window.step if self.data else None}
        return DataSettings.model_validate({"train": "watch", "window": window})

    @cached_property
    def scorer(self) -> Scorer:
        network = initial_network(self.settings, self.schema, seed=0)
        with wrap_errors(f"The model {self.settings.name} has changed since it was trained"):
            return Scorer.of(network, torch.tensor(self.schema.feature_of), self.state)

    def logits(self, columns: Columns) -> NDArray[np.float32]:
        """Return the network's outputs as `[rows, outputs]`."""
        prepared = self.schema.prepare(columns)
        inputs = LazyInputs(prepared, np.arange(len(prepared)), torch.device("cpu"))
        return self.scorer.logits(inputs).numpy()

    @cached_property
    def gates(self) -> dict[str, float]:
        """Return the share of each feature that reaches the network, if the model has masks."""
        if self.state.masks is None:
            return {}
        gates = torch.tensor(self.state.masks).sigmoid().tolist()
        return dict(zip(self.schema.names, gates, strict=True))

    @cached_property
    def suppressed(self) -> list[str]:
        return [name for name, gate in self.gates.items() if gate < SUPPRESSED_BELOW]

    @property
    def sha256(self) -> str:
        return checksum(self.state.learned | self.state.network_arrays)


_ADAPTER = TypeAdapter(SavedModel)
