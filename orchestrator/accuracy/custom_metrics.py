"""The user's own metric functions."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.samples.store import Array

_FORM = "It is called as function(reference, candidate), with two arrays, and must return one number."


class UserMetric:
    def __init__(self, path: Path, name: str) -> None:
        if not path.is_file():
            raise InputError(f"{path} does not exist.", "Give the metric's file relative to the recipe.")
        self._path, self._name = path, name
        module = ModuleType(f"_trt_recipe_metric_{path.stem}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module  # dataclasses look their module up there
        with self._running():
            # Compiled afresh: Python's bytecode cache misses an edit that keeps the size and the second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        if not callable(getattr(module, name, None)):
            raise InputError(f"{path} has no function '{name}'.", f"Define it. {_FORM}")
        self._function = getattr(module, name)

    def __call__(self, reference: Array, candidate: Array) -> float:
        with self._running():
            result = self._function(reference.copy(), candidate.copy())
            value = np.asarray(result)
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise InputError(f"{self._path}:{self._name} returned {type(result).__name__}, not one number.", _FORM)
        return float(value.item())

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        folder = str(self._path.parent)
        sys.path.insert(0, folder)
        try:
            with _stdout_to_stderr():
                yield
        except (Exception, SystemExit) as error:  # the user's code may raise anything
            lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(self._path)]
            place = f"{self._path}:{lines[-1]}" if lines else str(self._path)
            raise InputError(
                f"{place}: the metric '{self._name}' raised {type(error).__name__}: {error}", f"Fix it. {_FORM}"
            ) from error
        finally:
            sys.path.remove(folder)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Standard output may be carrying JSON. The descriptor moves too, for C libraries and child processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
