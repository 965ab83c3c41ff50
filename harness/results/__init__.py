"""The results folder, and the rows derived from it."""
