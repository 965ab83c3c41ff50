"""Instance masks: their reference, their kernel's constants, their annotations and their scores."""
