"""Paths and globs as people write them in recipes."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path


def resolve(base: Path, text: str) -> Path:
    """The absolute path that `text` means in the folder `base`. It need not exist."""
    path, parts = _split(base, text)
    for part in parts:
        path = _child(path, part) or path / part
    return path


def expand(base: Path, pattern: str) -> list[Path]:
    """The files and folders that `pattern` matches, in natural order. A name that exists is never a glob."""
    if not pattern:
        return []
    root, parts = _split(base, pattern)
    return sorted(set(_matches(root, parts)), key=natural_key)


def natural_key(path: Path | str) -> tuple[list[list[str | int]], str]:
    """Sorts `2.png` before `10.png`, alike on every system."""
    parts = [re.split(r"([0-9]+)", composed(part)) for part in Path(path).parts]
    return [[int(run) if odd % 2 else run for odd, run in enumerate(runs)] for runs in parts], str(path)


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and editors store them as one."""
    return unicodedata.normalize("NFC", name)


def _split(base: Path, text: str) -> tuple[Path, Sequence[str]]:
    # Unlike `Path.expanduser`, this leaves an unknown `~name` as it is.
    path = Path(os.path.expanduser(text.replace("\\", "/").replace("\0", "\ufffd")))  # noqa: PTH111
    return (Path(path.anchor), path.parts[1:]) if path.anchor else (base.absolute(), path.parts)


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _child(folder: Path, name: str) -> Path | None:
    if os.path.lexists(folder / name):
        return folder / name
    if name.isascii():
        return None
    return next((entry for entry in _entries(folder) if composed(entry.name) == composed(name)), None)


def _matches(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    if not parts:
        yield folder
    elif parts[0] == "**":
        yield from _matches(folder, parts[1:] or ["*"])
        for entry in _entries(folder):
            # Links are not followed here, because they can form a loop.
            if not entry.name.startswith(".") and entry.is_dir() and not entry.is_symlink():
                yield from _matches(entry, parts)
    elif literal := _child(folder, parts[0]):
        yield from _matches(literal, parts[1:])
    else:
        for entry in _entries(folder):
            hidden = entry.name.startswith(".") and not parts[0].startswith(".")
            if not hidden and _name_matches(composed(entry.name), composed(parts[0])):
                yield from _matches(entry, parts[1:])


def _name_matches(name: str, pattern: str) -> bool:
    """Extensions match in any case, since cameras write `.JPG`."""
    stem, dot, suffix = name.rpartition(".")
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(
        stem + dot + suffix.lower() if dot else name, pattern
    )
