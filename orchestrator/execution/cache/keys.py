"""What identifies a task, and how two tasks differ."""

import json
from collections.abc import Iterator
from typing import Any

from orchestrator.core.record import Record
from orchestrator.execution.cache.code_memo import Code
from orchestrator.execution.libraries import libraries
from orchestrator.execution.task import Task

_ABSENT = object()


def describe(task: Task[Record], code: Code) -> dict[str, Any]:
    """Everything that shapes the result, as it reads back from JSON. Stages that ask for the same work share it."""
    return {
        "work": task.work,
        "code": code.digest,
        "libraries": {} if task.host else libraries(*code.libraries),
        "params": json.loads(json.dumps(task.params._asdict() if task.params else {}, default=_as_json)),
        "files": {name: file.digest for name, file in task.files.items()},
    }


def _as_json(record: Record) -> Any:
    return record.model_dump(mode="json")


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Name what differs between two results of `describe`."""
    names = [f"file {name}" for name in _changed(old["files"], new["files"])]
    names += _changed(old["params"], new["params"])
    names += _changed(old.get("libraries", {}), new["libraries"])
    if (old.get("work"), old["code"]) != (new["work"], new["code"]):
        names.append("the stage's code")
    return names


def _changed(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        before, after = old.get(name, _ABSENT), new.get(name, _ABSENT)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changed(before, after, f"{prefix}{name}.")
        elif before != after:
            yield prefix + name
