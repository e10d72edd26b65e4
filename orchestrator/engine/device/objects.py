"""The files that a device keeps, by digest. Several connections may share them."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

_OURS = re.compile(r"[0-9a-f]{64}(\.part)?")


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def link(source: Path, target: Path) -> None:
    """A job has a name of its own for each file, so that removing the kept one never takes it away."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


class Objects:
    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._whole: dict[str, tuple[int, int, int]] = {}
        """The stamps of the files that were found undamaged. Boards lose power, so each connection checks anew."""
        folder.mkdir(parents=True, exist_ok=True)

    def fetch(self, digest: str, target: Path) -> bool:
        """Whether the file was here, and so now is at `target` too."""
        kept = self._folder / digest
        try:
            link(kept, target)
            if self._whole.get(digest) == _stamp(kept) or hash_file(target) == digest:
                self._used(digest)
                return True
            kept.unlink()
        except FileNotFoundError:
            pass
        target.unlink(missing_ok=True)
        return False

    def keep(self, digest: str, path: Path) -> None:
        with suppress(OSError):  # It only saves time.
            if path.stat().st_size <= self._limit:
                link(path, spare := path.with_name(f".{digest}"))
                spare.replace(self._folder / digest)
                self._used(digest)
                spare.unlink(missing_ok=True)  # Renaming a file onto another of its own names does nothing.

    def suspend(self, digest: str, path: Path) -> None:
        """Keep what has arrived of a file, for the next connection."""
        with suppress(OSError):
            path.replace(self._folder / f"{digest}.part")

    def resume(self, digest: str, target: Path) -> int:
        """How many bytes of the file are now at `target`."""
        try:
            (self._folder / f"{digest}.part").replace(target)
            return target.stat().st_size
        except OSError:
            return 0

    def trim(self, incoming: int = 0) -> None:
        """Drop the longest unused, until the rest is within the limit and leaves the disk as much again."""
        found = []
        for path in self._folder.iterdir():
            with suppress(OSError):
                if _OURS.fullmatch(path.name):
                    found.append((path.stat().st_mtime_ns, path.stat().st_size, path))
        total = sum(size for _, size, _ in found)
        room = min(self._limit, (total + shutil.disk_usage(self._folder).free) // 2) - incoming
        for _, size, path in sorted(found):
            if total > room:
                path.unlink(missing_ok=True)
                total -= size

    def _used(self, digest: str) -> None:
        os.utime(self._folder / digest)
        self._whole[digest] = _stamp(self._folder / digest)


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
