"""Errors, files, child processes, the cache and the console."""
