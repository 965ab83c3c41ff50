"""Keypoints: their reference, their kernel's constants, their annotations and their scores."""
