"""Importers, from users' files to a `Model`."""
