"""Images, annotations, class names and downloads."""
