"""The result of one recipe on one target: `report.json`."""

from typing import Literal

from pydantic import Field

from orchestrator.core.choices import BuildChoices, Quantisation
from orchestrator.core.findings import Finding
from orchestrator.core.measurements import Audit, Check, DatasetScore, Latency, LayerTime, OutputError
from orchestrator.core.parts import Connection, PartUse
from orchestrator.core.record import Record
from orchestrator.core.repairs import Repair
from orchestrator.core.serving import Sweep
from orchestrator.core.tensors import Accumulate, Interface, NoiseInput, Precision, Profile

Verdict = Literal["pass", "fail", "unverified", "error"]
Evidence = Literal["engine", "imported", "emulation", "none"]
REPORT_VERSION = 1


class StageRecord(Record):
    name: str
    status: Literal["ran", "cached", "skipped", "failed"]
    seconds: float = 0.0


class Artifacts(Record):
    folder: str | None = None
    onnx: str | None = None
    network: str | None = None
    """The graph that TensorRT was given, where that is not the typed one in `onnx`."""
    engine: str | None = None
    """Set only for an accepted engine. For a model of several parts, this and the next two are their folder."""
    rejected_engine: str | None = None
    unverified_engine: str | None = None
    """An engine that missed nothing, but lacks the evidence that the recipe asks for."""
    log: str | None = None


class Toolchain(Record):
    """What the engine is for, and what it was built and measured with."""

    target_gpu: str | None = None
    target_capability: str | None = None
    runtime: str | None = None
    runtime_version: str | None = None
    gpu: str | None = None
    """The GPU that ran the engine."""
    gpu_capability: str | None = None
    driver: str | None = None
    platform: str | None = None
    tf32: bool | None = None
    hardware_compatibility: str | None = None
    version_compatible: bool = False
    switches: dict[str, str] = {}
    """The environment variables that changed TensorRT's behaviour. The evidence holds only where they are set."""
    borrowed: dict[str, str] = {}
    """Of `costs`, `errors` and `rewrites`, the tables that were not measured on this target, each with where it was."""
    libraries: dict[str, str] = {}


class PlanGroup(Record):
    precision: Precision
    reason: str
    nodes: list[str]
    origin: str = "default"
    """What decided these nodes, such as `search` or `override`."""
    accumulate: Accumulate | None = None


class UsedRewrite(Record):
    sites: list[str]
    gain: float | None = None
    """The engine's time without it over its time with it, both timed in turns. None where that was not measured."""
    approximates: bool = False
    """Whether it changes what the graph computes, beyond rounding."""


class PlanSummary(Record):
    mode: str
    default: str
    lowering: Literal["typed-graph", "layer-constraints"]
    nodes: dict[str, int] = {}
    """How many nodes that handle floats are in each type."""
    heavy_nodes: dict[str, int] = {}
    """The same for convolutions and matrix products."""
    groups: list[PlanGroup] = []
    """Every node that differs from the default or that a rule selects."""
    fused_layernorms: int = 0
    rewrites: dict[str, UsedRewrite] = {}
    builder: BuildChoices = Field(default_factory=BuildChoices)
    """The builder settings that the plan adds to the recipe's own."""
    quantisation: Quantisation | None = None
    """None where the plan quantises nothing."""
    speedup: float | None = None
    """The plain plan's time over this one's, timed in turns by the search."""
    own_route_speedup: float | None = None
    """The same for the engine of TensorRT's own flags, under weak typing. It is 1 where that engine is this one."""


class TensorRange(Record):
    """The largest magnitude of a node's result in FP32, over all samples."""

    node: str
    max_abs: float | None
    precision: Precision


OWN_ROUTE = "TensorRT's own flags"
"""The label of the candidate that `trtexec --fp16` or `--best` would build."""


class Candidate(Record):
    """A plan that the search tried."""

    label: str
    evidence: Evidence
    raised_nodes: int
    error_ratio: float | None
    """The worst check's error over its limit: at most 1 passes. None for NaN or a failed build."""
    passed: bool
    latency_ms: float | None = None
    chosen: bool = False
    failure: str | None = None
    """Why its engine did not build or run."""


class NodeError(Record):
    """A node's result in emulation against FP32, on the worst sample."""

    node: str
    op: str
    relative_error: float | None
    blame: float | None = None
    """The share of the outputs' error that is traced to rounding at this node."""
    sums: float | None = None
    """The part of `blame` that comes from summing a product in FP16. The rest is from rounded tensors."""


class NodeOrigin(Record):
    """Where in the PyTorch model a node comes from."""

    module: str | None = None
    source: str | None = None
    """`file.py:line`."""


class Diagnosis(Record):
    """The causes themselves are among the report's findings."""

    best_case: dict[str, dict[str, float | None]] = {}
    """Metrics by output with every node in FP32."""
    best_case_evidence: Evidence = "none"
    worst_case: dict[str, dict[str, float | None]] = {}
    """The same, emulated, with every node in the low type."""
    nodes: list[NodeError] = []
    overrides: str | None = None
    """YAML to paste under `precision:`."""


class Prediction(Record):
    """How `predicted` was made."""

    tf32: bool
    """Whether FP32 products are taken to round their operands."""
    checked_on: str
    """The runtime and the GPU whose engines this was compared with."""


class Report(Record):
    version: int = REPORT_VERSION
    name: str
    row: str | None = None
    """`<target>-<variant>`, for a row of a matrix."""
    recipe: str | None = None
    verdict: Verdict
    evidence: Evidence
    exit_code: int
    stages: list[StageRecord] = []
    artifacts: Artifacts = Artifacts.model_construct()
    outputs: dict[str, dict[str, float | None]] = {}
    predicted: dict[str, dict[str, float | None]] = {}
    """Like `outputs`: the errors expected of the engine, where none ran. They have no part in the verdict."""
    prediction: Prediction | None = None
    dataset: list[DatasetScore] = []
    latency_ms: Latency = Latency.model_construct()
    fp32_latency_ms: Latency | None = None
    serving: Sweep | None = None
    engine_bytes: int | None = None
    device_memory_bytes: int | None = None
    checks: list[Check] = []
    findings: list[Finding] = []
    samples: int = 0
    output_details: dict[str, OutputError] = {}
    toolchain: Toolchain = Toolchain.model_construct()
    interface: Interface | None = None
    noise: list[NoiseInput] = []
    """The inputs of `interface` that the exported model lacks, and that the caller fills with random numbers."""
    profiles: list[Profile] = []
    repairs: list[Repair] = []
    plan: PlanSummary | None = None
    audit: Audit | None = None
    ranges: list[TensorRange] = []
    """In graph order. A large graph is thinned to the largest value of each stretch."""
    candidates: list[Candidate] = []
    diagnosis: Diagnosis | None = None
    origins: dict[str, NodeOrigin] = {}
    """Of the nodes in `findings`, `plan.groups` and `diagnosis`, where the exporter recorded them."""
    slowest_layers: list[LayerTime] = []
    hashes: dict[str, str] = {}
    """SHA-256 of `model`, `graph`, `engine`, `calibration` and `validation`, where each exists."""
    parts: dict[str, "Report"] = {}
    """For a model of several parts. Each has the whole's verdict, and its own errors on the reference's calls."""
    connections: list[Connection] = []
    use: PartUse | None = None
    """In the report of a part."""
