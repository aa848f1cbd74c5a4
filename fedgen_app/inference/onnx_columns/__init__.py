"""Read and encode a table's raw columns inside an ONNX graph, as `predict` does in Python."""
