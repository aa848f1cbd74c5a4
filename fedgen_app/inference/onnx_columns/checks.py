"""Compare a graph in onnxruntime with `predict`, on made-up rows, before anything is written."""

from typing import Any

import numpy as np

from fedgen_app.common.arrays import Array, Arrays
from fedgen_app.common.errors import FedGenError
from fedgen_app.datasets.table import select_rows
from fedgen_app.inference.fallback import models_by_row, quoted
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.inference.onnx_columns.inputs import RawInputs
from fedgen_app.inference.onnx_columns.probes import feeds_of, probe_rows
from fedgen_app.inference.onnx_columns.sentinels import sentinels_of
from fedgen_app.inference.onnx_network import TOLERANCE, UNSTABLE, open_session
from fedgen_app.results.saved_model import SavedModel


class Probe:
    """A probe holds the made-up rows, as a graph takes them and as `predict` reads them."""

    def __init__(self, model: SavedModel, inputs: RawInputs, client: str | None) -> None:
        rows = probe_rows(inputs)
        self._model, self._feeds = model, feeds_of(rows)
        self._new = NewRows(model, rows, client, {}, labelled=False)
        # Among made-up rows, `predict` might take any odd value for a sentinel.
        [file] = self._new.examples.records.files
        for column in inputs.columns:
            file.column(column.feature.name).cache_sentinels(sentinels_of(column), len(file.sheet))
        self.encoded: Array = model.schema.prepare(self._new.table.columns)[:]

    def check_encoding(self, graph: Any) -> None:
        """Name any column that the graph encodes in another way, however little it weighs."""
        [actual], schema = self._run(graph), self._model.schema
        differs = ~np.isclose(actual, self.encoded, TOLERANCE, TOLERANCE).all(axis=0)
        if differs.any():
            names = [schema.names[at] for at in np.unique(np.array(schema.feature_of)[differs])]
            raise FedGenError(
                f"ONNX cannot read {quoted(names)} as predict does, so nothing was written. "
                "Export without --raw-columns and take the inputs from Model.encode."
            )

    def check_predictions(self, graph: Any) -> None:
        values, *classes = self._run(graph)
        for model, rows in models_by_row(self._new):
            outputs = model.logits(select_rows(self._new.table.columns, rows))
            columns: Arrays = model.schema.task.predict(outputs, model.threshold)
            names = columns.pop("prediction") if classes else None
            expected = np.column_stack([*columns.values()])
            sizes = np.maximum(np.abs(expected), np.median(np.abs(expected), axis=0)).clip(min=1)
            difference = (np.abs(values[rows] - expected) / sizes).max()
            if not difference <= TOLERANCE:
                raise FedGenError(
                    f"onnxruntime's outputs differ from predict's by {difference:.2g}, {UNSTABLE}"
                )
            if classes and (classes[0][rows] != names).any():
                raise FedGenError(f"onnxruntime predicts other classes than predict, {UNSTABLE}")

    def _run(self, graph: Any) -> list[Array]:
        """Return the outputs, without any row that `predict` skips as a total."""
        outputs = open_session(graph).run(None, self._feeds)
        return [each[self._new.row_numbers - 1] for each in outputs]
