"""Reads a small text file however an editor saved it."""

import codecs
import os
import re
import stat
from pathlib import Path

from orchestrator.core.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufffe\uffff]")


def display(path: Path) -> str:
    """A path from the current folder where it lies inside it."""
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, OSError):
        return str(path)


def absolute(path: Path) -> Path:
    """Links are kept, so that a linked recipe's name and folder are those that the user gave."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def has_stray_bytes(text: str) -> bool:
    """Python hands on undecodable bytes of arguments and variables as surrogates, which JSON cannot hold."""
    return bool(re.search(r"[\ud800-\udfff]", text))


def read_text(path: Path, max_bytes: int) -> str:
    """The file's text, with `\\n` for line ends."""
    name = display(path)
    if path.suffix.lower() in (".onnx", ".engine", ".plan") and os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"{name} is a model, not a recipe.", "`trt-recipe init MODEL.onnx` writes a recipe for one.")
    data = _read_bytes(path, name, max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(
            f"{name} is larger than the limit of {max_bytes / 2**20:g} MiB.",
            "Check that it is the right file. Globs can stand for long lists of nodes or samples.",
        )
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{name} is a Git LFS pointer, not the file itself.", "Run `git lfs pull`.")
    text = _decode(data)
    if text is None or "\0" in text:
        raise InputError(f"{name} is not a text file.", "Check that it is the right file, and save it as UTF-8.")
    text = re.sub(r"\r{0,2}\n|[\r\x0c\x85\u2028\u2029]", "\n", text.rstrip("\x1a"))
    if stray := _CONTROL.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise InputError(f"{name}:{line}: holds the control character U+{ord(stray[0]):04X}.", "Delete it.")
    # Text copied from web pages, or joined from several files, carries characters that cannot be seen.
    return re.sub("[\ufeff\u200b]", "", text)


def _read_bytes(path: Path, name: str, count: int) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{name} is not a file.", "Give the path of a YAML file.")
        with path.open("rb") as file:
            return file.read(count)
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.", "Check the path.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', error)}.", "Check the path.") from None


def _decode(data: bytes) -> str | None:
    encodings = [encoding for mark, encoding in _MARKS.items() if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    # What is not UTF-8 was most likely saved as "ANSI" on Windows.
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
