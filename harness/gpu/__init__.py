"""CUDA through cuda-python: memory, streams, graphs and NVRTC."""
