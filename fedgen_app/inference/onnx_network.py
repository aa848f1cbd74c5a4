"""Convert the network to ONNX: encoded inputs in, predictions out, with masks and calibration."""

import contextlib
import io
import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedgen_app.common.errors import FedGenError
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.training.scoring import calibrate

INPUT = "inputs"
TOLERANCE = 1e-4
ROWS_CHECKED = (1, 37)  # neither is the count that the exporter sees
UNSTABLE = "so nothing was written. Does the network branch on its inputs, or draw at random?"


class _MaskedNetwork(nn.Module):
    def __init__(self, model: SavedModel) -> None:
        super().__init__()
        self.network = model.scorer.network
        self.activation, self.reads_latest = (
            model.schema.task.activation,
            model.schema.task.reads_latest,
        )
        gates = [model.gates.get(name, 1.0) for name in model.schema.names]
        self.gates = nn.Buffer(torch.tensor(gates)[model.schema.feature_of])
        calibration = model.state.calibration
        self.calibration = None if calibration is None else nn.Buffer(torch.tensor(calibration))
        self.adapted = model.adapted_outputs

    def forward(self, inputs: Tensor) -> Tensor:
        inputs, latest = _split(inputs, self.reads_latest)
        outputs = self.network(inputs * self.gates)
        if self.calibration is not None:
            outputs = calibrate(outputs, self.calibration)
        return self.activation(self.adapted(inputs, outputs) if self.adapted else outputs, latest)


def _split(inputs: Tensor, reads_latest: bool) -> tuple[Tensor, Tensor | None]:
    """Return the network's inputs, and the label's latest value, which follows them."""
    return (inputs[..., :-1], inputs.flatten(1)[:, -1]) if reads_latest else (inputs, None)


def network_to_onnx(model: SavedModel, opset: int | None = None) -> Any:
    # The exporter logs verbosely.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _MaskedNetwork(model).eval(),
            (_random_inputs(model, 3),),
            input_names=[INPUT],
            output_names=[model.schema.task.export_name],
            dynamic_shapes=({0: "rows"},),
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return graph


def open_session(graph: Any) -> Any:
    import onnxruntime

    content = graph.SerializeToString()
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def check_network(model: SavedModel, graph: Any) -> None:
    """Raise unless onnxruntime gives PyTorch's outputs."""
    session = open_session(graph)
    for rows in ROWS_CHECKED:
        inputs = _random_inputs(model, rows)
        [actual] = session.run(None, {INPUT: inputs.numpy()})
        inputs, latest = _split(inputs, model.schema.task.reads_latest)
        outputs, adapted = model.scorer.logits(inputs), model.adapted_outputs
        outputs = adapted(inputs, outputs) if adapted else outputs
        expected = model.schema.task.activation(outputs, latest).numpy()
        difference = np.abs(actual - expected).max() / max(np.abs(expected).max(), 1)
        if not difference <= TOLERANCE:
            raise FedGenError(
                f"onnxruntime's outputs differ from PyTorch's by {difference:.2g}, {UNSTABLE}"
            )


def _random_inputs(model: SavedModel, rows: int) -> Tensor:
    *axes, width = model.schema.row_shape
    width += model.schema.task.reads_latest
    return torch.randn(rows, *axes, width, generator=torch.Generator().manual_seed(rows))
