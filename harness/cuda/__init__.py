"""CUDA through cuda-python: the driver, memory, streams, NVRTC and NVML."""
