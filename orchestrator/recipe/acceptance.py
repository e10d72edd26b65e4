"""The recipe's thresholds."""

from typing import Literal

from orchestrator.recipe.base import Section


class OutputGate(Section):
    max_abs: float | None = None
    mean_abs: float | None = None


class Acceptance(Section):
    evidence: Literal["engine", "best-available"] = "engine"
    """`best-available` accepts CPU emulation where no engine can run."""
    overrides: Literal["not-violated", "proven"] = "not-violated"
    """`proven` also fails on overrides that the audit cannot see."""
    outputs: dict[str, OutputGate] = {}
    """Thresholds by output name. `*` stands for every output not named."""
    max_latency_ms: float | None = None
    """Limit on the median GPU compute time."""
    min_speedup: float | None = None
    """Least speed-up over the FP32 engine, measured on the same GPU."""
    max_engine_size: int | None = None
    """Limit on the engine file, in bytes or as `200MiB`."""
    max_device_memory: int | None = None
    """Limit on the engine's device memory, in bytes or as `2GiB`."""
