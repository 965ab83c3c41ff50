"""ONNX helpers: building, folding, batching and running graphs."""
