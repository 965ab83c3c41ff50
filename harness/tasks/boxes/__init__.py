"""Boxes: the NumPy references, the constants that specialise the kernels, and COCO's scores."""
