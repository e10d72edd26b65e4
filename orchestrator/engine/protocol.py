"""How the parent and its child talk: one job goes in, and a stream of events comes back, a line of JSON each.

An event has one key. `phase` completes "it failed while ...", and `step` says how far that is. A later `result`
replaces an earlier one, so the child can secure what it has before it tries for more. `failure` is a `Failure`.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from orchestrator.core.host import RuntimeKind

MODULES: dict[RuntimeKind, str] = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt_rtx"}
TITLES: dict[RuntimeKind, str] = {"tensorrt": "TensorRT", "tensorrt-rtx": "TensorRT-RTX"}

Work = Literal["build", "run", "time", "sweep", "drive", "load", "probe-gpu", "probe-runtime"]

WAITING = "waiting for the GPU"
REPEATED = "-repeated"
"""Ends the name of a second folder of outputs, which exists only where repeated calls gave other results."""
UNFINISHED_TRIAL = "it crashed or hung on a test engine"
"""Why a runtime refuses the GPU, until the child that tries it knows better."""
NO_MEMORY = re.compile(r"out of memory|OutOfMemory|OUT_OF_MEMORY|bad_alloc|MemoryError|MemoryAllocation", re.I)

LAYER_LINE = re.compile(
    r"Parsing node: (?P<parsed>.+) \[\w+\]$"
    r"|Timing Runner: (?P<timed>.+) \(.*\)$"
    r"|Computing costs for (?P<costed>.+)$"
)
"""The verbose messages in which TensorRT says which layer it has reached."""


@dataclass(frozen=True)
class Failure:
    """A failure that the child survived to describe."""

    code: str
    message: str
    fix: str | None = None
    nodes: list[str] = field(default_factory=list)
    bad_input: bool = False


def read_job(request: bytes) -> Any:
    """What `jobs.Job.request` wrote, with the same attributes. Each JSON object names its kind in its only key."""

    def rebuild(tagged: dict[str, Any]) -> Any:
        [(kind, value)] = tagged.items()
        return Path(value) if kind == "path" else dict(value) if kind == "map" else SimpleNamespace(**dict(value))

    return json.loads(request, object_hook=rebuild)


def layer_named(line: str) -> str | None:
    match = LAYER_LINE.search(line)
    return match[match.lastgroup] if match and match.lastgroup else None
