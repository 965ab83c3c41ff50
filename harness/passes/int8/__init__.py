"""INT8: calibration, the placing of Q/DQ, and the search for layers to keep in FP16."""
