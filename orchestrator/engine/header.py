"""What a plan file's header says. Needs neither TensorRT nor a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.core.errors import InputError

if TYPE_CHECKING:
    from orchestrator.core.host import RuntimeKind

_TAGS: dict[bytes, RuntimeKind] = {b"ftrt": "tensorrt", b"ptrt": "tensorrt", b"vtrt": "tensorrt-rtx"}
_VERSION = slice(24, 28)
_MOST_METADATA = 1 << 20


@dataclass(frozen=True)
class PlanHeader:
    runtime: RuntimeKind
    version: str | None
    """Such as `10.3.0.26`. None where the header has a layout that is not known."""


def read_header(engine: Path) -> PlanHeader:
    try:
        with engine.open("rb") as file:
            start = file.read(_MOST_METADATA)
    except OSError as error:
        raise InputError(f"{engine} cannot be read: {error.strerror}.", "Give the path of an engine file.") from error
    header = start[plan_offset(start) :][: _VERSION.stop]
    if header[:4] not in _TAGS or len(header) < _VERSION.stop:
        raise InputError(f"{engine} is not a TensorRT engine.", "Give the `model.engine` that a run wrote.")
    known_layout = header[:4] != b"ptrt" and header[4:8] == bytes(4)
    return PlanHeader(runtime=_TAGS[header[:4]], version=".".join(map(str, header[_VERSION])) if known_layout else None)


def plan_offset(data: bytes) -> int:
    """Where the plan starts: Ultralytics puts a length and that much JSON in front of it."""
    end = 4 + int.from_bytes(data[:4], "little")
    return end if data[4:5] == b"{" and data[end : end + 4] in _TAGS else 0
