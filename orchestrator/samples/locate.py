"""Finds the files behind samples without reading them. A cached run imports this, so it stays free of NumPy."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from orchestrator.core.errors import InputError
from orchestrator.core.record import Record
from orchestrator.core.tensors import SampleIndex
from orchestrator.recipe.paths import composed, expand, resolve
from orchestrator.recipe.sources import SampleSource

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")
RAW_SUFFIXES = (".bin", ".raw", ".dat")


class Split(Record):
    """One side of a seeded split: the `share` that is held out, or the rest."""

    share: float
    seed: int
    held_out: bool


class ProbeIndex(SampleIndex):
    identical_rows: int | None = None
    """The position of the sample whose rows are all the same."""


def source_files(source: SampleSource, base: Path) -> dict[str, Path]:
    """Every file whose content decides the samples, by a label that does not depend on where the checkout is."""
    files = sample_files(source.files, base)
    for name, given in source.inputs.items():
        files |= {f"{name}: {label}": path for label, path in sample_files(given.files, base).items()}
    if source.loader:
        script, _ = loader_script(source.loader, base)
        files[f"loader: {script.name}"] = script
        depends = _find(source.depends, base, "file for the loader's depends", _all_files, lambda _: True)
        files |= {f"depends: {label}": path for label, path in depends.items()}
    return files


def sample_files(patterns: Sequence[str], base: Path) -> dict[str, Path]:
    suffixes = (".npz", ".npy", ".pb", *RAW_SUFFIXES, *IMAGE_SUFFIXES)
    return _find(patterns, base, "sample file", lambda folder: _contents(folder, suffixes), _not_a("output"))


def output_files(patterns: Sequence[str], base: Path) -> dict[str, Path]:
    """The files of stored outputs. Their order is that of the samples."""
    suffixes = (".npz", ".npy", ".pb")
    return _find(patterns, base, "output file", lambda folder: _contents(folder, suffixes), _not_a("input"))


def loader_script(loader: str, base: Path) -> tuple[Path, str]:
    """The script and the name of its function."""
    file, colon, function = loader.rpartition(":")
    if not colon or not function.isidentifier():
        file, function = loader, "load_data"
    script = resolve(base, file)
    if not os.path.isfile(script):  # noqa: PTH113  (Path.is_file raises on a name that is too long)
        raise InputError(f"The loader {script} does not exist.", "Give file.py or file.py:function, from the recipe.")
    return script, function


def _find(
    patterns: Sequence[str], base: Path, what: str, inside: Callable[[Path], list[Path]], keep: Callable[[Path], bool]
) -> dict[str, Path]:
    paths: list[Path] = []
    for pattern in patterns:
        found = [file for match in expand(base, pattern) for file in (inside(match) if match.is_dir() else [match])]
        found = [file for file in found if keep(file)]
        if not found:
            raise InputError(
                f"No {what} matches '{pattern}' (looked for {resolve(base, pattern)}).",
                "Correct the path. Those in a recipe are relative to the recipe's folder.",
            )
        if odd := [file for file in found if not file.is_file()]:
            raise InputError(f"{odd[0]} is a broken link or not a regular file.", "Restore it or remove it.")
        paths += found
    return _labelled(paths)


def _labelled(paths: Iterable[Path]) -> dict[str, Path]:
    """Label by the part of each path below the folder that they all share."""
    plain = {Path(os.path.normpath(path)): path for path in paths}
    root = os.path.commonpath([path.parent for path in plain]) if plain else ""
    labels = {_printable(name.relative_to(root).as_posix()): path for name, path in plain.items()}
    if len(labels) < len(plain):
        raise InputError(f"Two files in {root} differ only in how an accent is stored.", "Remove or rename one.")
    return labels


def _printable(name: str) -> str:
    return composed(os.fsencode(name).decode("utf-8", "backslashreplace"))


def _not_a(role: str) -> Callable[[Path], bool]:
    """A `test_data_set` folder holds inputs and outputs side by side."""
    return lambda path: not re.fullmatch(rf"{role}_\d+\.pb", path.name)


def _all_files(folder: Path) -> list[Path]:
    return [path for path in expand(folder, "**") if path.is_file() and "__pycache__" not in path.parts]


def _contents(folder: Path, suffixes: Sequence[str]) -> list[Path]:
    """A folder's own tensor files, else its subfolders'. JSON comes last: beside other data it is only notes."""
    for wanted in (suffixes, (".json",)):
        for depth in ("*", "**"):
            if found := [path for path in expand(folder, depth) if path.suffix.lower() in wanted and not path.is_dir()]:
                return found
    return []
