"""Tables, figures and notebooks, made from a results folder alone."""
