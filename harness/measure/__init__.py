"""Timing: the stopping rule, intervals, the GPU's conditions and times by layer."""
