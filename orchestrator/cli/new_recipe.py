"""Writes the recipe that `init` or `import` made, and never over anything but a recipe."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.core.errors import InputError
from orchestrator.recipe.paths import resolve

_ANOTHER = "Name another file with --output."


def check_place(path: Path, force: bool, inputs: Iterable[str]) -> None:
    """`inputs` are the paths that the recipe will read, from the current folder."""
    real = Path(os.path.realpath(path))
    for text in inputs:
        if real == Path(os.path.realpath(resolve(Path.cwd(), os.path.expandvars(text)))):
            raise InputError(f"{path} is an input of the recipe, and is never replaced.", _ANOTHER)
    if path.name.lower().endswith((".lock.yaml", ".lock.yml")):
        raise InputError(f"{path} cannot be a recipe's name.", "End it in .yaml, and not in .lock.yaml.")
    if os.path.isfile(real) and real.suffix.lower() not in (".yaml", ".yml") and not _was_imported(real):  # noqa: PTH113
        raise InputError(f"{path} exists and is not a recipe, so even --force does not replace it.", _ANOTHER)
    if os.path.lexists(path) and not force:
        raise InputError(f"{path} already exists.", "Add --force to replace it, or name another with --output.")


def write(path: Path, text: str) -> None:
    """By renaming, so that a full disk leaves the former recipe whole."""
    real = Path(os.path.realpath(path))
    scratch = real.parent / f".trt-recipe-{os.urandom(8).hex()}"
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, encoding="utf-8")
            return
        real.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_text(text, encoding="utf-8")
        if real.exists():
            scratch.chmod(real.stat().st_mode)
        scratch.replace(real)
    except OSError as error:
        with suppress(OSError):
            scratch.unlink()
        raise InputError(f"{path} cannot be written: {error.strerror}.", _ANOTHER) from None


def _was_imported(path: Path) -> bool:
    """`import` writes under any name that it is given. An empty file, as `mktemp` makes, holds nothing to lose."""
    with path.open("rb") as file:
        return file.read(16) in (b"", b"# Imported from:")
