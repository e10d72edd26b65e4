"""What the parent asks of the child process, and what it gets back."""

from pathlib import Path
from typing import Any, Literal

from orchestrator.core.findings import Finding
from orchestrator.core.host import RuntimeKind
from orchestrator.core.measurements import Latency, LayerTime, Timing
from orchestrator.core.record import Record
from orchestrator.core.tensors import Precision, Profile


class BuildOptions(Record):
    """Everything but files that decides which engine is built."""

    runtime: RuntimeKind
    capability: str | None = None
    """TensorRT-RTX's target, such as `8.9`. None is this machine's GPU or, without one, RTX's default set."""
    profiles: list[Profile] = []
    typing: Literal["strong", "weak"] = "strong"
    allowed: list[Precision] = []
    """Weak typing: the builder flags to set."""
    pins: dict[str, Precision] = {}
    """Weak typing: the type of every layer that each of these ONNX nodes becomes."""
    workspace: int | None = None
    optimization_level: int | None = None
    tf32: bool = True
    dla_core: int | None = None
    gpu_fallback: bool = True
    hardware_compatibility: Literal["none", "ampere-plus", "same-compute-capability"] = "none"
    version_compatible: bool = False


class BuildJob(Record):
    onnx: Path
    folder: Path
    """Receives `model.engine` and `build.log`."""
    options: BuildOptions
    plugins: list[Path] = []
    timing_cache: Path | None = None
    timeout: float = 7200


class BuildResult(Record):
    engine_bytes: int
    findings: list[Finding] = []


class RunOptions(Record):
    runtime: RuntimeKind
    timed: bool = True
    dla_core: int | None = None
    version_compatible: bool = False


class RunJob(Record):
    engine: Path
    options: RunOptions
    feeds: dict[Path, Path]
    """Folders of samples, each with the folder that receives its outputs. The first supplies the timed input."""
    log: Path
    plugins: list[Path] = []
    runtime_cache: Path | None = None
    timeout: float = 7200


class RunResult(Record):
    latency: Latency | None = None
    layer_times: list[LayerTime] = []
    inspector: dict[str, Any] = {}
    """The engine inspector's JSON."""
    device_memory_bytes: int | None = None
    findings: list[Finding] = []


class TimeJob(Record):
    engines: list[Path]
    runtime_caches: list[Path | None]
    """One for each engine. They are only read."""
    options: RunOptions
    samples: Path
    """The one closest to the usual shapes is timed."""
    log: Path
    plugins: list[Path] = []
    timeout: float = 7200


class TimeResult(Record):
    timings: list[Timing]


class LoadJob(Record):
    engine: Path
    options: RunOptions
    plugins: list[Path] = []
