"""TFLite files and frozen GraphDefs that end in TFLite_Detection_PostProcess, read without TensorFlow."""
