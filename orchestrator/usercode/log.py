"""The log of what a recipe's code reads while one stage is under way."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_LOG: ContextVar[Path | None] = ContextVar("log", default=None)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    path.touch()
    token = _LOG.set(path.absolute())
    try:
        yield
    finally:
        _LOG.reset(token)


def observed_environment() -> dict[str, str]:
    """For a child process: every Python under it reports to the current log."""
    if (log := _LOG.get()) is None:
        return dict(os.environ)
    path = filter(None, [str(Path(__file__).parent / "startup"), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), "TRT_RECIPE_READ_LOG": str(log)}


def add_to_log(reads: Iterable[tuple[str, str]]) -> None:
    """For reads that no child reports, each as its kind and name."""
    if log := _LOG.get():
        with log.open("ab", buffering=0) as file:
            file.write("".join(json.dumps([kind, name, None]) + "\n" for kind, name in reads).encode())
