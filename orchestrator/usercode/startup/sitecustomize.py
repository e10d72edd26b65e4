"""Logs what a Python process reads. Every Python that a recipe's code starts imports this first, by `PYTHONPATH`.

That may be any Python from 3.8 on, so this file needs nothing but the standard library. Each line of the log is
`[kind, name, stamp]`; `orchestrator/pipeline/cache/reads.py` gives the kinds their meaning.
"""

# pathlib calls the functions that are replaced here.
# ruff: noqa: PTH100, PTH109, PTH118, PTH120, PTH123
from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import os
import re
import sys
from types import CodeType, FrameType
from typing import Any, Callable  # noqa: UP035

_HERE = os.path.dirname(os.path.abspath(__file__))
_TOOL = os.path.dirname(os.path.dirname(_HERE))
_STANDARD = os.path.dirname(os.__file__)
_NO_DATA = tuple(os.path.join(path, "") for path in (_TOOL, _STANDARD, "/proc", "/sys", "/dev"))
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages(?:[/\\]([^/\\]+)|$)")
_PACKAGING = re.compile(r"importlib|pkg_resources|pkgutil|[/\\]shutil\.py")
_WORD = re.compile(r"""[^\s"'=,;:<>|&()]+""")
_LONGEST_SCRIPT = 1 << 20
_stat = os.stat


class Observer:
    def __init__(self, log: str) -> None:
        self._log = log
        self._seen: set[tuple[str, str]] = set()

    def install(self) -> None:
        sys.addaudithook(self._on_event)
        # No audit event tells of a look at a file, which is all that Python sees before native code reads it.
        for name in ("stat", "lstat", "access"):
            original = getattr(os, name)
            setattr(os, name, watched := _Watched(original, self._on_look))
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
                able.update([watched] if original in able else [])
        self._watch_imports()
        self._watch_variables()

    def note(self, kind: str, path: Any) -> None:
        if isinstance(path, int):
            return
        name = os.path.join(os.getcwd(), os.fsdecode(path))
        if package := _INSTALLED.match(name):
            if package[1] and kind == "file":
                self._write("package", package[0], None)
        elif not os.path.join(name, "").startswith(_NO_DATA) and (kind, name) not in self._seen:
            self._write(kind, name, _stamp(name))

    def _write(self, kind: str, name: str, stamp: object) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            # Opened for each line, since the code may close descriptors or fork.
            with open(self._log, "ab", buffering=0) as log:
                log.write(json.dumps([kind, name, stamp]).encode() + b"\n")

    def _on_event(self, event: str, details: tuple[Any, ...]) -> None:
        try:
            if event == "open" and details[0] != self._log:
                replaces = details[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
                self.note("written" if replaces else "file", details[0])
            elif event in ("os.listdir", "os.scandir") and not _PACKAGING.search(sys._getframe(1).f_code.co_filename):
                self.note("folder", "." if details[0] is None else details[0])
            elif event in ("sqlite3.connect", "ctypes.dlopen") and details[0]:
                self.note("file", details[0])
            elif event == "exec" and isinstance(details[0], CodeType) and _is_users(details[0].co_filename):
                self._note_literals(details[0])
            elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"):
                folder = details[2] if event == "subprocess.Popen" else None
                self._note_command(details[0 if event == "os.system" else 1], os.fsdecode(folder or "."))
        except (OSError, TypeError, ValueError):
            pass  # The call itself reports a path that is none.

    def _on_look(self, path: Any) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_filename.startswith(("<frozen", _STANDARD)):
            if "sysconfig" in frame.f_code.co_filename:
                return  # Python looks for its own installation, which lies elsewhere on every machine.
            frame = frame.f_back
        self._on_event("open", (path, None, os.O_RDONLY))

    def _note_literals(self, code: CodeType) -> None:
        """Native code opens its files unseen, but the script often spells their names."""
        pending = list(code.co_consts)
        while pending:
            value = pending.pop()
            if isinstance(value, (CodeType, tuple)):
                pending += value if isinstance(value, tuple) else value.co_consts
            elif isinstance(value, str):
                for path in (value, os.path.join(os.path.dirname(code.co_filename), value)):
                    if _is_file(path):
                        self.note("file", path)

    def _note_command(self, command: Any, folder: str) -> None:
        """Another program cannot be watched, so the files that its arguments or its shell script name stand in."""
        given = [os.fsdecode(word) for word in (command if isinstance(command, (list, tuple)) else [command])]
        pending = {part for word in given for part in (word, word.partition("=")[2], *_WORD.findall(word))}
        done = {"", sys.executable}
        while pending := pending - done:
            done.add(word := pending.pop())
            path = os.path.join(folder, word)
            if _is_file(path):
                self.note("file", path)
                pending.update(_script_words(path))
            elif _stamp(path) and not os.path.join(os.getcwd(), "").startswith(os.path.abspath(path)):
                self.note("tree", path)

    def _watch_imports(self) -> None:
        finder: Any = importlib.machinery.FileFinder
        loader: Any = importlib.machinery.SourceFileLoader
        find_spec, get_code = finder.find_spec, loader.get_code

        def find_noted(this: Any, name: str, target: Any = None) -> Any:
            spec, stem = find_spec(this, name, target), os.path.join(this.path, name.rpartition(".")[2])
            if spec is not None and spec.origin:
                self.note("file", spec.origin)
            elif _is_users(stem) and this.path != os.path.dirname(_TOOL):  # A module put here later would be found.
                self.note("file", stem + ".py")
                self.note("file", os.path.join(stem, "__init__.py"))
            return spec

        def compile_afresh(this: Any, name: str) -> Any:
            """Python's bytecode cache misses an edit that keeps the file's size and the second."""
            if _is_users(this.path):
                return this.source_to_code(this.get_data(this.path), this.path)
            return get_code(this, name)

        finder.find_spec, loader.get_code = find_noted, compile_afresh

    def _watch_variables(self) -> None:
        kind: Any = type(os.environ)
        look_up = kind.__getitem__

        def look_up_noted(this: Any, name: Any) -> Any:
            frame: FrameType | None = sys._getframe(1)
            while frame and frame.f_code.co_name in ("get", "getenv", "__contains__", "expandvars"):
                frame = frame.f_back
            if frame and isinstance(name, str) and _is_users(frame.f_code.co_filename):
                self._write("variable", name, None)
            return look_up(this, name)

        kind.__getitem__ = look_up_noted


class _Watched:
    """Not a function, which would become a method where a class keeps `os.stat` as an attribute."""

    def __init__(self, original: Callable[..., Any], tell: Callable[[Any], None]) -> None:
        self.__wrapped__, self._tell = original, tell
        self.__name__ = self.__qualname__ = original.__name__

    def __call__(self, path: Any, *more: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            self._tell(path)
        return self.__wrapped__(path, *more, **options)


def _is_users(file: str) -> bool:
    return not (file.startswith(("<frozen", *_NO_DATA)) or _INSTALLED.match(file)) and file != "<string>"


def _stamp(path: str) -> list[int] | None:
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return None
    return [status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns]


def _is_file(path: str) -> bool:
    stamp = _stamp(path)
    return stamp is not None and stamp[0] & 0o170000 == 0o100000


def _script_words(path: str) -> list[str]:
    with open(path, "rb") as file:
        start = file.readline(200)
        is_shell = path.endswith((".sh", ".bat", "Makefile")) or re.match(rb"#!.*sh\b", start)
        return _WORD.findall(os.fsdecode(start + file.read(_LONGEST_SCRIPT))) if is_shell else []


def _run_the_one_that_this_hides() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != _HERE])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_the_one_that_this_hides()
    if os.environ.get("TRT_RECIPE_READ_LOG"):
        Observer(os.environ["TRT_RECIPE_READ_LOG"]).install()
