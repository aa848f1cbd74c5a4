"""A saved model is one file with the weights, the masks, the encoding and the class names."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, InstanceOf, TypeAdapter

from fedgen_app.builders.network import initial_network
from fedgen_app.common.arrays import Arrays
from fedgen_app.common.errors import FedGenError, wrap_errors
from fedgen_app.common.migrations import migrate_model
from fedgen_app.config.data import DataSettings
from fedgen_app.config.settings import ModelSettings
from fedgen_app.datasets.features.numeric import Signal
from fedgen_app.datasets.schema import Schema
from fedgen_app.datasets.table import Columns
from fedgen_app.models.state import CALIBRATION, ModelState
from fedgen_app.queries.personal import PersonalRecord
from fedgen_app.results.adaptation import Adaptation, AdaptedOutputs, Doubt
from fedgen_app.results.folder import write_atomic
from fedgen_app.results.scores import SUPPRESSED_BELOW
from fedgen_app.results.tensor_file import checksum, encode_tensors, read_tensors
from fedgen_app.training.attribution import Explainer
from fedgen_app.training.batches import Inputs, LazyInputs
from fedgen_app.training.scoring import Scorer, chunk_size

REDUCED = "without_leaks", "without_unverified"


@dataclass(frozen=True)
class ReducedModel:
    """This is the run's model, trained again without some features."""

    features: list[str]
    state: InstanceOf[ModelState]
    threshold: float | None
    beats_baseline: bool
    always_filled: list[str] = field(default_factory=list)  # of those, in training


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
    without_leaks: ReducedModel | None = None
    without_unverified: ReducedModel | None = None  # and without leaks
    doubts: list[Doubt] | None = None  # if the model can be adapted
    adaptation: Adaptation | None = None
    is_threshold_tuned: bool = False

    def write(self, file: Path) -> None:
        write_atomic(file, self.to_bytes())

    def to_bytes(self) -> bytes:
        states: Any = {"state": True} | {key: {"state"} for key in REDUCED}
        header = _ADAPTER.dump_python(self, exclude=states, by_alias=True)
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
        groups: dict[str, Arrays] = {}
        for key in REDUCED:
            if reduced := getattr(self, key):
                groups |= {key: reduced.state.learned, f"{key}_buffers": reduced.state.buffers}
        return encode_tensors(replace(self.state, buffers=buffers), header, **groups)

    @classmethod
    def read(cls, file: Path) -> "SavedModel":
        state, header, groups = read_tensors(file)
        if "model" not in header:
            raise FedGenError(f"{file} is not a delivered model. Name the run's folder.")
        with wrap_errors(f"{file} is damaged"):
            if calibration := header.get("calibration"):
                state = state.calibrated(np.array(calibration))
            for key in filter(header.get, REDUCED):
                header[key]["state"] = ModelState.from_learned(
                    groups[key], groups[f"{key}_buffers"]
                )
            return _ADAPTER.validate_python(migrate_model(header) | {"state": state})

    def reduced(self, model: ReducedModel) -> "SavedModel":
        cleared: dict[str, Any] = dict.fromkeys([*REDUCED, "record"])
        return replace(self, state=model.state, threshold=model.threshold, **cleared)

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
        return self.logits_of(self.inputs(columns))

    def inputs(self, columns: Columns) -> LazyInputs:
        prepared = self.schema.prepare(columns)
        return LazyInputs(prepared, np.arange(len(prepared)), torch.device("cpu"))

    def logits_of(self, inputs: Inputs) -> NDArray[np.float32]:
        outputs = self.scorer.logits(inputs)
        if not self.adapted_outputs:
            return outputs.numpy()
        step = chunk_size(inputs[:1])
        parts = (slice(start, start + step) for start in range(0, len(inputs), step))
        return torch.cat([self.adapted_outputs(inputs[at], outputs[at]) for at in parts]).numpy()

    @cached_property
    def adapted_outputs(self) -> AdaptedOutputs | None:
        if not (self.adaptation and self.adaptation.tables):
            return None
        return AdaptedOutputs(self.schema, self.adaptation)

    @property
    def explainer(self) -> Explainer:
        if not (adapted := self.adapted_outputs):
            return Explainer(self.scorer, self.schema.task)
        added = dict(zip(map(self.schema.names.index, self.reweighted), adapted.terms, strict=True))
        return Explainer(self.scorer, self.schema.task, added, adapted.scale)

    @property
    def reweighted(self) -> list[str]:
        """Return the features that the network does not see, and that adapting put back."""
        return list(self.adaptation.tables) if self.adaptation else []

    @cached_property
    def gates(self) -> dict[str, float]:
        """Return the share of each feature that reaches the network, if the model has masks."""
        if self.state.masks is None:
            return {}
        gates = torch.tensor(self.state.masks).sigmoid().tolist()
        return dict(zip(self.schema.names, gates, strict=True))

    @cached_property
    def suppressed(self) -> list[str]:
        masked = (name for name, gate in self.gates.items() if gate < SUPPRESSED_BELOW)
        return [name for name in masked if name not in self.reweighted]

    @property
    def sha256(self) -> str:
        tables = self.adaptation.tables if self.adaptation else {}
        added = {f"adaptation/{name}": np.array(each) for name, each in tables.items()}
        return checksum(self.state.learned | self.state.network_arrays | added)


_ADAPTER = TypeAdapter(SavedModel)
