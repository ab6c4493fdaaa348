"""`darknet export`: from the op graph to ONNX. These modules need the `onnx` extra."""
