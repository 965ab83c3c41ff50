"""ONNX exports: `reader` normalises the file, `matching` finds its layout, and `importer` joins them."""
