"""A second process that keeps the GPU busy."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline(), "the second process did not start"
            yield
        finally:
            process.kill()


def main() -> None:
    from harness.cuda.device import open_gpu
    from harness.cuda.launcher import load_program
    from harness.cuda.streams import Stream
    from harness.tasks.boxes.kernels import hold_program

    open_gpu()
    stream, program = Stream(), load_program(hold_program(20))
    print("busy", flush=True)
    for _ in range(6000):  # It ends by itself if its parent is killed.
        program.enqueue([0], 1, stream)
        stream.synchronize()


if __name__ == "__main__":
    main()
