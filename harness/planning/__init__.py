"""From an experiment to its trials, with every check of input."""
