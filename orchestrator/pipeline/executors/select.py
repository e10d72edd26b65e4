"""Chooses where tasks run."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from orchestrator.core.errors import InputError
from orchestrator.pipeline.executors.local import LocalExecutor
from orchestrator.pipeline.task import Executor

ExecutorName = Literal["local", "ray"]


def open_executor(name: ExecutorName, memo_dir: Path) -> Executor:
    if name == "local":
        return LocalExecutor(memo_dir)
    if name != "ray":
        raise InputError(f"There is no executor {name!r}.", "Use `local` or `ray`.")
    if find_spec("ray") is None:
        raise InputError("The ray executor needs Ray, which is not installed.", "Run `pip install 'trt-recipe[ray]'`.")
    from orchestrator.pipeline.executors.ray.executor import RayExecutor

    return RayExecutor(os.environ.get("RAY_ADDRESS") or "auto")
