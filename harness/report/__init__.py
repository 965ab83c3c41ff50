"""Tables, figures and notebooks, made from a results folder alone."""

SHIPPED = ("comparison", "precision", "batch", "latency", "accuracy", "int8")
"""The notebooks that come with harness."""
