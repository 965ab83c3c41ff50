"""The path that ONNX, TFLite and TensorFlow models share: a graph for one image, which is then batched."""
