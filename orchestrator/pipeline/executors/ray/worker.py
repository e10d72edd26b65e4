"""The part of the Ray executor that runs on a node. It shares no disk with the run that it works for."""

import os
import queue
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.core.errors import InputError, TrtRecipeError
from orchestrator.core.host import Host
from orchestrator.core.record import Record
from orchestrator.pipeline.cache.code import code_digest
from orchestrator.pipeline.cache.digests import walk
from orchestrator.pipeline.cache.leases import Lease, sweep
from orchestrator.pipeline.executors.local import LocalExecutor, perform
from orchestrator.pipeline.task import Task

CHUNK_BYTES = 16 * 2**20
"""Files travel in pieces, so that neither memory nor Ray's object store has to hold a whole model."""


@dataclass(frozen=True)
class Failure:
    """A `TrtRecipeError` as a value. Raised through Ray, it would arrive as another class with another text."""

    kind: type[TrtRecipeError]
    attributes: dict[str, Any]

    def error(self) -> TrtRecipeError:
        error = self.kind.__new__(self.kind, self.attributes["message"])
        vars(error).update(self.attributes)
        return error


def home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trt-recipe" / "worker"


def probe() -> Host:
    home().mkdir(parents=True, exist_ok=True)
    return LocalExecutor(home()).hosts()[0]


def append(folder: Path, name: str, chunk: bytes) -> None:
    """Add to the file that `walk` would call `name`."""
    (folder / name.rpartition("/")[0]).mkdir(parents=True, exist_ok=True)
    if not name.endswith("/"):
        with (folder / name).open("ab") as file:
            file.write(chunk)


def read_chunk(path: Path, index: int) -> bytes:
    """Shorter than `CHUNK_BYTES` only at the end, and empty for a folder."""
    if path.is_dir():
        return b""
    with path.open("rb") as file:
        file.seek(index * CHUNK_BYTES)
        return file.read(CHUNK_BYTES)


class Worker:
    """One try at one task. `news` is called while `work` runs."""

    def __init__(self) -> None:
        self._news: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._cleanup = ExitStack()

    def open(self, node: str, work: str, expected: str) -> Failure | None:
        # The result is filed under the sender's code, so other code must not make it.
        if not _has_code(work, expected):
            message = f"The Ray node {node} has another version of trt-recipe than this run."
            return _failure(InputError(message, "Install the same one on every node.", code="worker-version"))
        sweep(home() / "leases")
        self._lease = Lease(home() / "leases")
        try:
            self._folder = self._cleanup.enter_context(self._lease.scratch())
        except TrtRecipeError as error:
            return _failure(error)
        return None

    def receive(self, name: str, chunk: bytes) -> None:
        append(self._folder / "in", name, chunk)

    def work(self, task: Task[Record]) -> list[str] | Failure:
        """The names of the files made. The paths of the task's files are the names under which they were received."""
        files = {name: replace(file, path=self._folder / "in" / file.path) for name, file in task.files.items()}
        out = self._folder / "out"
        out.mkdir()
        try:
            perform(replace(task, files=files), out, self._news.put)
        except TrtRecipeError as error:
            return _failure(error)
        return list(walk(out))

    def news(self) -> list[str]:
        return [self._news.get() for _ in range(self._news.qsize())]

    def send(self, name: str, index: int) -> bytes:
        return read_chunk(self._folder / "out" / name, index)

    def close(self) -> None:
        self._cleanup.close()


def _has_code(work: str, expected: str) -> bool:
    try:
        return code_digest(work) == expected
    except FileNotFoundError:
        return False


def _failure(error: TrtRecipeError) -> Failure:
    return Failure(type(error), vars(error))
