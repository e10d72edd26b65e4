"""What a machine offers."""

from typing import Literal

from orchestrator.core.record import Record

RuntimeKind = Literal["tensorrt", "tensorrt-rtx"]


class Device(Record):
    name: str
    capability: str
    """Compute capability, such as `8.9`."""
    driver: str
    memory_bytes: int = 0


class Runtime(Record):
    """An installed TensorRT that imports."""

    kind: RuntimeKind
    version: str
    refusal: str | None = None
    """Why it cannot run engines on this machine's GPU, where there is one and it cannot."""


class Host(Record):
    runtimes: list[Runtime] = []
    device: Device | None = None
    cuda: Literal["driver", "pycuda"] | None = None
    platform: str = ""
    """Operating system and processor, such as `linux-x86_64`."""
    switches: dict[str, str] = {}
    """The environment variables that change what TensorRT builds, or how it runs an engine."""
    problems: list[str] = []
    """Things that are installed but do not work, such as a TensorRT that fails to import."""
