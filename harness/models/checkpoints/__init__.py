"""PyTorch models. A child process exports each to ONNX, and only that process imports the framework."""
