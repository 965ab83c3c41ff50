"""What goes around any GPU engine: decoding, preprocessing, plugins and timing."""
