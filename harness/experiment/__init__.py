"""The experiment file: its schema, its sweep axes and its loading."""
