"""What identifies a task, and how two tasks differ."""

import hashlib
import json
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from orchestrator.pipeline.cache.digests import walk
from orchestrator.pipeline.cache.files import digest_json
from orchestrator.pipeline.task import Task

PACKAGE = Path(__file__).parents[2]
_ABSENT = object()


def describe(task: Task) -> dict[str, Any]:
    """Everything that shapes the result, as it reads back from JSON."""
    return {
        "stage": task.stage,
        "code": code_digest(task.work, task.code),
        "params": json.loads(json.dumps(dict(task.params))),
        "files": {name: file.digest for name, file in task.files.items()},
    }


def key_of(task: Task) -> str:
    return digest_json(describe(task))


def code_digest(work: str, code: tuple[str, ...]) -> str:
    sources = {name: _source_digest(PACKAGE / name) for name in code}
    return digest_json([work, _source_digest(_module_file(work.partition(":")[0])), sources])


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Name what differs between two results of `describe`."""
    names = [f"file {name}" for name in _changed(old["files"], new["files"])]
    names += _changed(old["params"], new["params"])
    if (old["stage"], old["code"]) != (new["stage"], new["code"]):
        names.append("the stage's code")
    return names


def _changed(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        before, after = old.get(name, _ABSENT), new.get(name, _ABSENT)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changed(before, after, f"{prefix}{name}.")
        elif before != after:
            yield prefix + name


@cache
def _module_file(module: str) -> Path:
    # Given a dotted name, find_spec would import the packages on the way.
    top, *rest = module.split(".")
    spec = find_spec(top)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    return Path(spec.origin).parent.joinpath(*rest).with_suffix(".py") if rest else Path(spec.origin)


@cache
def _source_digest(path: Path) -> str:
    """The same in a checkout with Windows line ends, in one with an editor's leftovers, and in a wheel."""
    if path.is_dir():
        names = [name for name in walk(path) if not name.endswith(("/", "~", ".pyc")) and "/." not in f"/{name}"]
        return digest_json({name: _source_digest(path / name) for name in names})
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
