"""Export the network as ONNX: encoded inputs in, probabilities out, with masks and calibration."""

import contextlib
import io
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.errors import FedGenError, requires_extra, wrap_errors
from fedgen_app.common.migrations import TENSORS_FORMAT
from fedgen_app.results.folder import write_atomic
from fedgen_app.results.saved_model import SavedModel

INPUT, OUTPUT = "inputs", "probabilities"
TOLERANCE = 1e-4
ROWS_CHECKED = (1, 37)  # neither is the count that the exporter sees


class _MaskedNetwork(nn.Module):
    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self.network = model.scorer.network
        self.activation = model.schema.task.activation
        gates = [model.gates.get(name, 1.0) for name in model.schema.names]
        self.gates = nn.Buffer(torch.tensor(gates)[model.schema.feature_of])
        calibration = model.state.calibration
        self.calibration = nn.Buffer(torch.tensor([1.0, 0] if calibration is None else calibration))

    def forward(self, inputs: Tensor) -> Tensor:
        scale, shift = self.calibration
        return self.activation(self.network(inputs * self.gates) * scale + shift)


def export_onnx(model: SavedModel, file: Path) -> None:
    """Write the model to `file`, but only if onnxruntime gives PyTorch's probabilities."""
    with requires_extra("onnx", "Exporting"):
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)

    if file.suffix.lower() != ".onnx":
        raise FedGenError(f"{file} does not end in .onnx. Name a file such as model.onnx.")
    with wrap_errors(f"The model {model.settings.name} cannot be written as ONNX"):
        graph = _to_onnx(model)
        metadata = {
            "format_version": TENSORS_FORMAT,
            "schema": model.schema.model_dump(),
            "threshold": model.threshold,
        }
        onnx.helper.set_model_props(graph, {"fedgen": json.dumps(metadata)})
        content = graph.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        for rows in ROWS_CHECKED:
            inputs = _random_inputs(model, rows)
            [actual] = session.run([OUTPUT], {INPUT: inputs.numpy()})
            expected = model.schema.task.activation(model.scorer.logits(inputs))
            difference = np.abs(actual - expected.numpy()).max()
            if not difference <= TOLERANCE:
                raise FedGenError(
                    f"onnxruntime's probabilities differ from PyTorch's by {difference:.2g}, so "
                    "nothing was written. Does the network branch on its inputs, or draw at random?"
                )
    write_atomic(file, content)


def _to_onnx(model: SavedModel) -> Any:
    # The exporter logs verbosely.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _MaskedNetwork(model).eval(),
            (_random_inputs(model, 3),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "rows"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return graph


def _random_inputs(model: SavedModel, rows: int) -> Tensor:
    return torch.randn(rows, *model.schema.row_shape, generator=torch.Generator().manual_seed(rows))
