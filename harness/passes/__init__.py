"""Changes to a network, each from ONNX to ONNX."""
