"""How the parent and its child talk: one job goes in, and a stream of events comes back, a line of JSON each."""

import re
from typing import Any, Literal

from orchestrator.core.host import RuntimeKind
from orchestrator.core.record import Record

MODULES: dict[RuntimeKind, str] = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt_rtx"}
TITLES: dict[RuntimeKind, str] = {"tensorrt": "TensorRT", "tensorrt-rtx": "TensorRT-RTX"}

Work = Literal["build", "run", "time", "load", "probe-gpu", "probe-runtime"]

LAYER_LINE = re.compile(
    r"Parsing node: (?P<parsed>.+) \[\w+\]$"
    r"|Timing Runner: (?P<timed>.+) \(.*\)$"
    r"|Computing costs for (?P<costed>.+)$"
)
"""The verbose messages in which TensorRT says which layer it has reached."""


class Failure(Record):
    """A failure that the child survived to describe."""

    code: str
    message: str
    fix: str | None = None
    nodes: list[str] = []
    bad_input: bool = False


class Event(Record):
    """Has one field set."""

    phase: str | None = None
    """Completes "it failed while ...". """
    step: str | None = None
    result: dict[str, Any] | None = None
    """A later result replaces an earlier one, so the child can secure what it has before it tries for more."""
    failure: Failure | None = None


class ProbeJob(Record):
    runtime: RuntimeKind | None = None
    with_gpu: bool = False


def layer_named(line: str) -> str | None:
    match = LAYER_LINE.search(line)
    return match[match.lastgroup] if match and match.lastgroup else None
