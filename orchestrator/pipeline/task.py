"""A stage's unit of work: a function from content-addressed inputs to a folder of files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from orchestrator.core.host import Host
from orchestrator.core.record import Progress

ONCE = "once"
"""A result with a file of this name serves only the run that made it."""


@dataclass(frozen=True)
class Input:
    """A file or a folder. Only its digest enters a key, so it may move."""

    path: Path
    digest: str


@dataclass(frozen=True)
class Job:
    """What a task's function receives."""

    params: Mapping[str, Any]
    files: Mapping[str, Path]
    hints: Mapping[str, Any]
    out: Path
    progress: Progress


@dataclass(frozen=True)
class Task:
    stage: str
    work: str
    """`module:function`, taking a `Job`. A name, so that a cached run never imports what the work needs."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, named so that `plan` can say which one changed."""
    files: Mapping[str, Input] = field(default_factory=dict)
    hints: Mapping[str, Any] = field(default_factory=dict)
    """What does not shape the result, such as time limits and paths for messages. JSON, if there is a `host`."""
    host: Host | None = None
    """The kind of machine that must run it, as `Executor.hosts` gave it. None: this process."""
    base: Path | None = None
    """The recipe's folder, if the work runs the recipe's code. The result then depends on what that code reads."""


class Executor(Protocol):
    def hosts(self) -> list[Host]:
        """The kinds of machine that can build and validate."""

    def execute(self, task: Task, out: Path, progress: Progress) -> None:
        """Fill the empty local folder `out`, or raise."""
