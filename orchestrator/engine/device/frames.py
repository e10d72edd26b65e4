"""Messages over a pair of pipes, and files as a stream of pieces. Both ends of a connection use this."""

from __future__ import annotations

import json
import os
import queue
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

READY = b"\ntrt-recipe is ready\n"
"""What precedes it is a login's or an image's banner."""
CHUNK_BYTES = 4 * 2**20
_SIZES = struct.Struct(">II")
_MOST_BYTES = 256 * 2**20
_BEAT_SECONDS = 2


class Link:
    """Each message is JSON and bytes. Each end sends a beat when idle, so silence means that the other is gone."""

    def __init__(self, incoming: int, outgoing: int, receive: Callable[[Any, bytes], None], patience: int) -> None:
        """Takes two descriptors, and the seconds of silence after which the link counts as ended."""
        self.ended = threading.Event()
        self._incoming, self._outgoing, self._receive = incoming, outgoing, receive
        self._queue: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._silence, self._patience = 0, patience

    def start(self) -> None:
        for loop in (self._read, self._write, self._watch):
            threading.Thread(target=self._until_broken, args=(loop,), daemon=True).start()

    def send(self, message: object, data: bytes = b"") -> None:
        """Never blocks."""
        text = json.dumps(message).encode()
        self._queue.put(_SIZES.pack(len(text), len(data)) + text + data)

    def close(self) -> None:
        self._queue.put(None)

    def _until_broken(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except (OSError, EOFError, ValueError, LookupError, TypeError, RecursionError):
            pass
        finally:
            self.ended.set()
            self.close()

    def _read(self) -> None:
        try:
            while max(sizes := _SIZES.unpack(self._exactly(_SIZES.size))) <= _MOST_BYTES:
                message, data = json.loads(self._exactly(sizes[0])), self._exactly(sizes[1])
                if message is not None:
                    self._receive(message, data)
        finally:
            os.close(self._incoming)

    def _exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (piece := os.read(self._incoming, min(size - len(data), 2**20))):
                raise EOFError
            data += piece
            self._silence = 0
        return bytes(data)

    def _write(self) -> None:
        with os.fdopen(self._outgoing, "wb") as pipe:
            while True:
                try:
                    if (frame := self._queue.get(timeout=_BEAT_SECONDS)) is None:
                        return
                    pipe.write(frame)
                    pipe.flush()
                except queue.Empty:
                    self.send(None)

    def _watch(self) -> None:
        """Counts, and reads no clock: while this process was suspended, it could not hear."""
        while self._silence < self._patience and not self.ended.wait(1):
            self._silence += 1


def chunks(files: Iterable[tuple[Path, int]]) -> Iterator[bytes]:
    """The files end to end, each from its offset, so that many small ones do not each cost a round trip."""
    chunk = bytearray()
    for path, offset in files:
        with path.open("rb") as file:
            file.seek(offset)
            while piece := file.read(CHUNK_BYTES - len(chunk)):
                chunk += piece
                if len(chunk) == CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
    if chunk:
        yield bytes(chunk)


class Unpacker:
    """Cuts `chunks` into files again, adding so many bytes to each."""

    def __init__(self, sizes: Iterable[tuple[Path, int]]) -> None:
        self._wanted: deque[tuple[Path, int]] = deque()
        for path, size in sizes:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            if size:
                self._wanted.append((path, size))

    @property
    def complete(self) -> bool:
        return not self._wanted

    def write(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        while rest and self._wanted:
            path, size = self._wanted.popleft()
            with path.open("ab") as file:
                written = file.write(rest[:size])
            rest = rest[written:]
            if written < size:
                self._wanted.appendleft((path, size - written))
