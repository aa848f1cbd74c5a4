"""Export a model as one ONNX file, which takes either encoded inputs or raw columns."""

import json
from pathlib import Path

from fedgen_app.common.errors import FedGenError, requires_extra, wrap_errors
from fedgen_app.common.migrations import TENSORS_FORMAT
from fedgen_app.inference.new_rows import NewRows
from fedgen_app.inference.onnx_network import check_network, network_to_onnx
from fedgen_app.results.folder import write_atomic
from fedgen_app.results.saved_model import SavedModel


def export_onnx(
    model: SavedModel,
    file: Path,
    raw_columns: bool = False,
    client: str | None = None,
    rows: NewRows | None = None,
) -> None:
    """Write the model to `file`, but only if onnxruntime gives the same outputs.

    Raw columns are named and converted as in the files of `client`. A private model's categories
    are spelt as in `rows`.
    """
    with requires_extra("onnx", "Exporting"):
        import onnx
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401  (torch's exporter needs it)

    if file.suffix.lower() != ".onnx":
        raise FedGenError(f"{file} does not end in .onnx. Name a file such as model.onnx.")
    with wrap_errors(f"The model {model.settings.name} cannot be written as ONNX"):
        if raw_columns:
            from fedgen_app.inference.onnx_columns.assembly import raw_columns_to_onnx

            graph = raw_columns_to_onnx(model, client, rows)
        else:
            check_network(model, graph := network_to_onnx(model))
        task = model.schema.task
        metadata = {
            "format_version": TENSORS_FORMAT,
            "schema": model.schema.model_dump(),
            "threshold": model.threshold,
            "columns": task.columns,
        }
        onnx.helper.set_model_props(graph, {"fedgen": json.dumps(metadata)})
    write_atomic(file, graph.SerializeToString())
