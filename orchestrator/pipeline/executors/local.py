"""Runs tasks in this process."""

import threading
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.core.errors import InputError
from orchestrator.core.host import Host
from orchestrator.core.record import Progress, Record
from orchestrator.engine import machine
from orchestrator.engine.host import probe_host
from orchestrator.pipeline.task import RESULT, Capacity, Job, Task

if TYPE_CHECKING:
    from orchestrator.engine.launch import Launch


def perform(task: Task[Record], out: Path, progress: Progress, *more: object, launch: "Launch | None" = None) -> None:
    module, _, function = task.work.partition(":")
    files = {name: file.path for name, file in {**task.aids, **task.files}.items()}
    job = Job(task.params, files, task.hints, out, progress, launch)
    try:
        result: Record = getattr(import_module(module), function)(job, *more)
    except ModuleNotFoundError as error:
        if error.name != "onnxruntime":
            raise
        fix = "Install `onnxruntime`. A Jetson gets none by default, so as to leave NVIDIA's own build alone."
        raise InputError("ONNX Runtime is not installed.", fix) from error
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

    def capacity(self, host: Host) -> Capacity:
        return Capacity(machine.cores(), machine.memory_bytes())

    def launcher(self, host: Host) -> None:
        return None

    def close(self) -> None:
        pass
