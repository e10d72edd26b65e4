"""Locks between threads and processes, which the system releases when their holder dies.

A fully cached run takes locks too, and importing `filelock` would cost it more than all its lookups.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError from error

else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


POLL_SECONDS = 0.02
_POLLS_PER_CALL = 50


class Lock:
    """Held from `try_lock` until `release`. Its file exists only meanwhile, or after a kill."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        os.close(self._descriptor)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.release()


def try_lock(path: Path) -> Lock | None:
    """None if someone holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _take(descriptor)
            # The last holder may have removed the file since it was opened, and a removed file excludes nobody.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    return Lock(path, descriptor)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise
        os.close(descriptor)


def wait_for_lock(path: Path, on_wait: Callable[[], None] | None = None) -> Lock:
    """`on_wait` is called every second, and may raise to give up: Ctrl-C itself reaches only the main thread."""
    polls = 0
    while (lock := try_lock(path)) is None:
        if on_wait and polls % _POLLS_PER_CALL == 0:
            on_wait()
        time.sleep(POLL_SECONDS)
        polls += 1
    return lock
