"""Experiments: their schema, their expansion into trials, and running those."""
