"""Join the encoding of raw columns, the networks and the decision rule into one ONNX model."""

from typing import Any

import numpy as np

from fedgen_app.inference.new_rows import NewRows
from fedgen_app.inference.onnx_columns.checks import Probe
from fedgen_app.inference.onnx_columns.encoding import Encoder
from fedgen_app.inference.onnx_columns.graph import DOUBLE, FLOAT, OPSET, STRING, Graph, Value
from fedgen_app.inference.onnx_columns.inputs import plan_inputs
from fedgen_app.inference.onnx_columns.unhashing import spelt_out
from fedgen_app.inference.onnx_network import network_to_onnx
from fedgen_app.results.saved_model import SavedModel
from fedgen_app.tasks.classification import Classification


def raw_columns_to_onnx(model: SavedModel, client: str | None, rows: NewRows | None) -> Any:
    """Return the graph, once it has agreed with `predict`."""
    model, others = spelt_out(rows) if rows else (model, {})
    inputs, task = plan_inputs(model, client, others), model.schema.task
    probe, graph = Probe(model, inputs, client), Graph(inputs.names)
    encoder = Encoder(graph, inputs, model.schema)
    encoded = encoder.encode(absent=probe.encoded[0])
    shown = graph.output(encoded, "inputs", FLOAT, *model.schema.row_shape)
    probe.check_encoding(graph.to_model([shown]))
    graph.nodes.pop()  # that output served only the check

    values, classes = _predict(model, encoded)
    if model.without_leaks:
        lacking = encoder.lack_leaks(model.without_leaks)
        other_values, other_classes = _predict(model.reduced(model.without_leaks), encoded)
        values = lacking.as_column().where(other_values, values)
        classes = classes and lacking.where(other_classes, classes)
    outputs = [graph.output(values, task.export_name, FLOAT, len(task.columns))]
    if classes:
        outputs.append(graph.output(graph.constant(task.classes)[classes], "prediction", STRING))
    probe.check_predictions(finished := graph.to_model(outputs))
    return finished


def _predict(model: SavedModel, encoded: Value) -> tuple[Value, Value | None]:
    """Return the task's numbers and, as `Classification.predicted` does, any class's index."""
    task = model.schema.task
    [values] = encoded.graph.call(network_to_onnx(model, OPSET), encoded)
    if not isinstance(task, Classification):
        return values, None
    probabilities = values.cast(DOUBLE)
    if model.threshold is None or task.positive is None:
        weights = np.array(task.decision_weights or 1, dtype=float)
        return values, (probabilities * weights).apply("ArgMax", axis=1, keepdims=0)
    is_below = probabilities.apply("Gather", task.positive, axis=1) < float(model.threshold)
    return values, is_below.where(1 - task.positive, task.positive)
