"""Standard streams that never raise: the work goes on when nobody can read of it."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO


class _Descriptor(io.FileIO):
    """Keeps the first error, and drops all that is written after it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        while self.error is None:
            try:
                written = super().write(data)
                if written is not None:
                    return written
                os.set_blocking(self.fileno(), True)
            except OSError as error:
                self.error = error
        return memoryview(data).nbytes


@contextmanager
def tolerant_streams() -> Iterator[list[OSError]]:
    """Afterwards the list holds the error, if any, by which standard output was lost. Standard error is no result."""
    originals = sys.stdout, sys.stderr
    (out, descriptor), (err, _) = _tolerant(sys.stdout), _tolerant(sys.stderr)
    sys.stdout, sys.stderr = out, err
    lost: list[OSError] = []
    try:
        yield lost
    finally:
        out.flush()
        err.flush()
        sys.stdout, sys.stderr = originals
        lost += [descriptor.error] if descriptor and descriptor.error else []


def fill_closed_descriptors() -> None:
    """After `>&-`, the next file to be opened would receive all that libraries and children print."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _tolerant(stream: TextIO | None) -> tuple[TextIO, _Descriptor | None]:
    if stream is None:
        return io.TextIOWrapper(io.BufferedWriter(_Descriptor(os.devnull, "w")), "utf-8", "backslashreplace"), None
    if not isinstance(stream, io.TextIOWrapper):
        return stream, None
    stream.reconfigure(errors="backslashreplace")
    try:
        descriptor = _Descriptor(stream.fileno(), "w", closefd=False)
    except OSError:  # kept in memory
        return stream, None
    if os.name == "nt" and stream.isatty():  # A Windows console is not written to as a file.
        return stream, None
    buffer = io.BufferedWriter(descriptor)
    return io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True), descriptor
