"""A backend turns a graph into an engine and runs it."""
