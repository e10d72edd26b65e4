"""What stages leave for the runner to read. Each is the `result.json` of a cache entry."""

from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Audit, Latency, LayerTime
from orchestrator.core.record import Record
from orchestrator.core.report import Candidate, Diagnosis, PlanSummary, TensorRange
from orchestrator.core.tensors import Precision
from orchestrator.recipe.lock import Tuning

RESULT = "result.json"


class Notes(Record):
    findings: list[Finding] = []
    unavailable: str | None = None
    """Why ONNX Runtime could not do this stage's work. The entry then holds nothing else."""


class WeightFiles(Record):
    names: list[str]


class Planned(Notes):
    summary: PlanSummary
    types: list[Precision]
    """Those that the graph uses."""
    pins: dict[str, Precision] = {}


class Ran(Notes):
    latency: Latency | None = None
    slowest_layers: list[LayerTime] = []
    device_memory_bytes: int | None = None


class Audited(Notes):
    audit: Audit


class Headroom(Notes):
    ranges: list[TensorRange] = []


class Diagnosed(Notes):
    diagnosis: Diagnosis


class Searched(Notes):
    tuning: Tuning
    passed: bool
    on_engine: bool
    error_ratio: float | None = None
    latency_ms: float | None = None
    candidates: list[Candidate] = []
