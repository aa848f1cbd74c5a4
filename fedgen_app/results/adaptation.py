"""An adapted model adds to a reduced model's outputs what its doubtful features say at one site."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.audit.binning import EMPTY, Binning
from fedgen_app.audit.sample import spans_of
from fedgen_app.builders.audit_inputs import binning_of
from fedgen_app.datasets.schema import Schema


@dataclass(frozen=True)
class Doubt:
    """This says how a doubtful feature related to the label at the training sites."""

    name: str
    likelihoods: list[list[float]] | None = None  # of each bin by class, if rows can judge it
    correlation: float = 0  # with the other features' prediction
    near_copies: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Adaptation:
    rows: int
    findings: dict[str, dict[str, Any]]  # by feature, as in `summary.json`
    tables: dict[str, list[list[float]]] = field(default_factory=dict)  # `[bins, outputs]`
    scale: float = 1  # of the reduced model's outputs
    fit: dict[str, Any] | None = None  # to labelled rows, as in `summary.json`


def binning_for(schema: Schema, name: str) -> Binning:
    binning = binning_of(schema.features[schema.names.index(name)], bool(schema.steps))
    assert binning
    return binning


class AdaptedOutputs(nn.Module):
    """This layer takes encoded inputs with no mask applied, and calibrated outputs."""

    def __init__(self, schema: Schema, adaptation: Adaptation) -> None:
        super().__init__()
        widths = np.array([each.width for each in schema.features])
        spans = dict(zip(schema.names, spans_of(widths), strict=True))
        self.scale, self.width = adaptation.scale, schema.task.outputs
        self.terms = nn.ModuleList(
            _Lookup(binning_for(schema, name), spans[name], table)
            for name, table in adaptation.tables.items()
        )

    def forward(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        own = self.scale * outputs[:, : self.width] + sum(term(inputs) for term in self.terms)
        return torch.cat([own, outputs[:, self.width :]], dim=1)


class _Lookup(nn.Module):
    """This is `Binning.codes` in operations that ONNX has, and then a table."""

    def __init__(self, binning: Binning, span: slice, table: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.binning, self.span = binning, span
        self.edges = nn.Buffer(torch.from_numpy(binning.edges))
        self.table = nn.Buffer(torch.tensor(table, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        last_step = inputs.flatten(1, -2)[:, -1] if inputs.ndim > 2 else inputs
        binning, inputs = self.binning, last_step[:, self.span]
        codes = torch.full_like(inputs[:, 0], EMPTY, dtype=torch.int64)
        if binning.number is not None:
            codes = binning.first_range + (inputs[:, binning.number, None] > self.edges).sum(dim=1)
        if binning.missing is not None:
            codes = torch.where(inputs[:, binning.missing] > 0, EMPTY, codes)
        if binning.one_hots[1] > binning.one_hots[0]:
            is_on = (inputs[:, slice(*binning.one_hots)] > 0).float()
            codes = torch.where(is_on.amax(dim=1) > 0, 1 + is_on.argmax(dim=1), codes)
        if binning.missing is not None and binning.number is None:
            codes = torch.where(codes == 1 + binning.missing, EMPTY, codes)
        return self.table[codes]
