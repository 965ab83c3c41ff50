def spoil(outputs, stream):
    """Fill a plugin's outputs with NaN, so that an element left unwritten shows."""
    outputs.buffer.host[:] = 0xFF
    outputs.buffer.upload(stream)
