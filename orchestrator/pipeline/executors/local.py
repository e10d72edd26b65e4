"""Runs tasks in this process."""

import threading
from importlib import import_module
from pathlib import Path

from orchestrator.core.host import Host
from orchestrator.core.record import Progress, Record
from orchestrator.engine.host import probe_host
from orchestrator.pipeline.task import RESULT, Job, Task


def perform(task: Task[Record], out: Path, progress: Progress, *more: object) -> None:
    module, _, function = task.work.partition(":")
    files = {name: file.path for name, file in {**task.aids, **task.files}.items()}
    result: Record = getattr(import_module(module), function)(Job(task.params, files, task.hints, out, progress), *more)
    result.save(out / RESULT)


class LocalExecutor:
    def __init__(self, memo_dir: Path) -> None:
        self._memo_dir = memo_dir
        self._mutex = threading.Lock()
        self._host: Host | None = None

    def hosts(self) -> list[Host]:
        with self._mutex:
            if self._host is None:
                self._host = probe_host(self._memo_dir)
            return [self._host]

    def execute(self, task: Task[Record], out: Path, progress: Progress) -> None:
        perform(task, out, progress)
