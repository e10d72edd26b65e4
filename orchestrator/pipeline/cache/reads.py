"""What a recipe's code read while it made a result. The result holds for as long as all of that stays the same."""

import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.core.errors import InputError
from orchestrator.pipeline.cache.digests import Digests
from orchestrator.pipeline.cache.files import digest_json

READS = "reads.json"
"""In a result: `origin`, the recipe's folder at the time, and `reads`, each as its kind, its name and its state."""

_PATHS = ("file", "folder", "tree")
_PYTHON = "{python}"
_MOST_HASHED, _MOST_HASHED_BYTES = 2000, 256 << 20
_UNSETTLED = "changed while it was read"

_Read = tuple[str, str]


class Reads:
    """`base` is the recipe's folder."""

    def __init__(self, base: Path, digests: Digests, cache: Path) -> None:
        self._base, self._digests, self._cache = str(base.absolute()), digests, str(cache)

    def record(self, log: Path, out: Path) -> None:
        """Turn the log of a finished stage into its result's `READS`."""
        first: dict[_Read, list[int] | None] = {}
        written: set[str] = set()
        for kind, name, stamp in map(json.loads, log.read_bytes().splitlines()):
            name = _tidy(name) if kind in (*_PATHS, "written") else name
            if kind == "written":
                written.add(name)
            elif name not in written and not Path(name).is_relative_to(self._cache):
                first.setdefault((kind, name), stamp)
        packages = [name for kind, name in first if kind == "package"]
        reads = [read for read in first if read[0] != "package"] + list(_distributions(packages))
        states = {read: self._state(*read) for read in reads}
        for (kind, name), stamp in first.items():
            if kind == "file" and stamp and name not in written and _changed_since(name, stamp):
                states[kind, name] = _UNSETTLED
        record = {"origin": self._base, "reads": [[*read, state] for read, state in sorted(states.items())]}
        (out / READS).write_text(json.dumps(record), encoding="ascii")

    def changes(self, result: Path) -> Iterator[str]:
        """Names what is no longer as the result's code found it.

        Nothing tells whether code spelled a path from its own place or from the root. So in a copy of the recipe's
        folder, a file must be unchanged in both places.
        """
        origin, reads = _load(result)
        twice = origin != self._base and os.path.isdir(origin)  # noqa: PTH112
        for kind, name, state in reads:
            here = self._moved(kind, name, origin)
            if any(self._state(kind, each) != state for each in {here, name if twice else here}):
                shown = os.path.relpath(here, self._base) if Path(here).is_relative_to(self._base) else here
                yield f"{kind} {shown}".strip()

    def made_here(self, result: Path) -> bool:
        return _load(result)[0] == self._base

    def listed(self, result: Path) -> list[_Read]:
        origin, reads = _load(result)
        return [(kind, self._moved(kind, name, origin)) for kind, name, _ in reads]

    def _moved(self, kind: str, name: str, origin: str) -> str:
        if kind not in _PATHS or origin == self._base or Path(name).parts[:2] != Path(origin).parts[:2]:
            return name
        return os.path.normpath(Path(self._base, os.path.relpath(name, origin)))

    def _state(self, kind: str, name: str) -> str:
        if kind == "variable":
            return digest_json([name, os.environ.get(name)])
        if kind == "working folder":
            return os.path.relpath(Path.cwd(), self._base)
        path = name.replace(_PYTHON, sys.prefix, 1) if kind == "library" else name
        try:
            mode = os.stat(path).st_mode  # noqa: PTH116 - hundreds of these are missing, in every cached run
            if stat.S_ISREG(mode):
                return self._digests.of_file(Path(path))
            link = os.readlink(path) if os.path.islink(path) else ""  # noqa: PTH114, PTH115
            return self._contents(path, kind == "tree") if kind in ("folder", "tree") else f"no file {link}"
        except InputError:
            return _UNSETTLED + str(os.getpid())
        except (OSError, ValueError):
            return "missing"

    def _contents(self, folder: str, deep: bool) -> str:
        """Native code opens the files of a listed folder unseen, so they all count. Many or large ones, by date."""
        entries = dict(self._entries(folder, deep, {os.path.realpath(folder)}))
        files = {name: entry.stat() for name, entry in entries.items() if entry.is_file()}
        if len(files) > _MOST_HASHED or sum(status.st_size for status in files.values()) > _MOST_HASHED_BYTES:
            states = [[status.st_size, status.st_mtime_ns, status.st_ctime_ns] for status in files.values()]
            return digest_json([list(entries), states])
        return digest_json([list(entries), [self._digests.of_file(Path(entries[name])) for name in files]])

    def _entries(self, folder: str, deep: bool, seen: set[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            if entry.name == "__pycache__" or entry.name.endswith(".lock.yaml") or entry.path == self._cache:
                continue
            yield entry.name, entry
            if deep and entry.is_dir() and (real := os.path.realpath(entry)) not in seen:
                seen.add(real)
                yield from ((f"{entry.name}/{name}", inner) for name, inner in self._entries(entry.path, deep, seen))


def _load(result: Path) -> tuple[str, list[list[str]]]:
    record = json.loads((result / READS).read_bytes())
    return record["origin"], record["reads"]


def _tidy(name: str) -> str:
    """`..` behind a link does not undo the step before it."""
    plain = os.path.normpath(name)
    return plain if ".." not in name or os.path.realpath(plain) == os.path.realpath(name) else name


def _changed_since(name: str, stamp: list[int]) -> bool:
    try:
        status = Path(name).stat()
    except OSError:
        return False  # A temporary file, which stays missing.
    return stat.S_ISREG(status.st_mode) and [status.st_ino, status.st_size, status.st_mtime_ns] != stamp[1:]


def _distributions(packages: list[str]) -> Iterator[_Read]:
    """An installed library counts by its release. Its thousands of files would slow every cached run."""
    left = set(map(Path, packages))
    for folder in {package.parent for package in left}:
        for record in folder.glob("*.dist-info/RECORD"):
            with suppress(OSError):
                lines = record.read_text(encoding="utf-8", errors="replace").splitlines()
                tops = {folder / top for top in {line.partition(",")[0].partition("/")[0] for line in lines}}
                if any(Path(package) in tops - {folder / "__pycache__", record.parent} for package in packages):
                    name = str(record.with_name("METADATA"))
                    yield "library", name.replace(sys.prefix, _PYTHON, 1) if name.startswith(sys.prefix) else name
                left -= tops
    yield from (("tree", str(package)) for package in left if package.name != "__pycache__")
