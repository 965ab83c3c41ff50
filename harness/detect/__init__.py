"""Pre- and post-processing: the NumPy references, and descriptions of the kernels that match them."""
