from harness.gpu.memory import MirroredBuffer


def upload(array, stream):
    buffer = MirroredBuffer(array.nbytes)
    buffer.host[:] = array.reshape(-1).view("u1")
    buffer.upload(stream)
    return buffer


def spoil(outputs, stream):
    """Fill a plugin's outputs with NaN, so that an element left unwritten shows."""
    outputs.buffer.host[:] = 0xFF
    outputs.buffer.upload(stream)
