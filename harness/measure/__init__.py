"""Timing and accuracy."""
