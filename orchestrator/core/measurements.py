"""What is measured of a candidate: its error, its speed and the types of its kernels."""

from typing import Literal

from orchestrator.core.record import Record
from orchestrator.core.tensors import Accumulate, Precision

Source = Literal["emulation", "prediction", "engine"]
"""Of a comparison."""


class Histogram(Record):
    """Absolute errors over all samples. `counts[i]` lie between `edges[i]` and `edges[i + 1]`."""

    edges: list[float]
    counts: list[int]
    zeros: int = 0


class Pictures(Record):
    """The worst sample of an image-like output or a detector, as base64 PNG files."""

    sample: str
    reference: str
    candidate: str
    difference: str
    difference_max: float | None = None
    boxes: str | None = None
    """For a detector: how many boxes have a partner. `difference` then shows those of both sides together."""


class Coverage(Record):
    """How much of an output there was to judge, over all samples and within its mask."""

    elements: int = 0
    not_finite: int = 0
    """Elements that are NaN or infinite in the reference, which no metric sees."""
    not_finite_samples: int = 0
    """Samples that have only such elements."""
    single_samples: int = 0
    """Samples with exactly one element to judge."""


class OutputError(Record):
    """One output against the reference. Each metric is its worst sample's; None where that is not finite."""

    metrics: dict[str, float | None]
    worst_samples: dict[str, str] = {}
    """The label of the sample that decided each metric."""
    fault: str | None = None
    """A sentence, where NaN, infinity or a wrong shape fails this output whatever its thresholds."""
    fault_kind: Literal["finite", "shape", "coverage"] = "finite"
    """Names the fault's check. `coverage`: no sample had anything for a metric to judge."""
    fault_sample: str | None = None
    reference_max_abs: float | None = None
    reference_mean_abs: float | None = None
    histogram: Histogram | None = None
    pictures: Pictures | None = None
    coverage: Coverage | None = None
    by_step: dict[str, list[float | None]] = {}
    """With `validation.feedback`: by metric, the worst value at each step of the sequences."""

    @property
    def unjudged(self) -> bool:
        return self.fault is not None and self.fault_kind == "coverage"


class DatasetScore(Record):
    """A metric over all samples, against their labels."""

    name: str
    metric: str
    output: str | None = None
    better: Literal["higher", "lower"]
    samples: int
    reference: float
    candidate: float | None = None
    """None where the candidate's outputs hold NaN or have another shape."""
    loss: float | None = None
    """How much worse the candidate is. Negative where it is better."""
    interval: tuple[float, float] | None = None
    """The loss's paired 95% confidence interval."""
    standard_error: float | None = None
    max_loss: float | None = None
    limit: float | None = None
    """The worst score that is allowed."""


class Baseline(Record):
    """The reference's score in a labelled metric, beside those that take no skill, and any signs of wrong labels."""

    reference: float | None = None
    """On the samples that were tried, as are the other scores. None where the metric had nothing to count."""
    chance: float | None = None
    """The mean score with shuffled labels. None where the metric allows no such trial."""
    beats_chance: bool = True
    constant: float | None = None
    """The score of always answering with the most common class."""
    renumbering: dict[str, str] = {}
    """Labels that the reference consistently answers with another class, each with that class."""
    stray_label: int | None = None
    """A label that seems to mark what has no class."""
    row_shift: int | None = None
    """The labels fit better when each sample takes the one so many rows further down."""
    one_answer: bool = False
    """Whether the reference gives all samples the same class."""


class Comparison(Record):
    outputs: dict[str, OutputError]
    samples: int
    dataset: list[DatasetScore] = []
    worst_values: dict[str, dict[str, list[float]]] = {}
    """By output and metric, those of the worst few samples."""


class Likeness(Record):
    """Whether all outputs of all samples are the reference's: bit for bit, or as printed with six digits."""

    match: Literal["exact", "printed", "none"]
    fractions: bool = False
    """Whether a match includes numbers that are not whole."""


class Check(Record):
    name: str
    limit: float | None
    value: float | None
    status: Literal["met", "missed", "not-measured"]
    bound: Literal["max", "min"] = "max"
    sample: str | None = None


class Latency(Record):
    """GPU compute time of one inference, in milliseconds. Only `end_to_end` includes the copies."""

    median: float | None = None
    p95: float | None = None
    p99: float | None = None
    throughput_per_s: float | None = None
    copy_in: float | None = None
    copy_out: float | None = None
    end_to_end: float | None = None
    """The median of the whole job on one stream: inputs up from page-locked memory, compute, and outputs down."""
    end_to_end_p99: float | None = None
    iterations: int = 0
    method: str | None = None
    shapes: dict[str, list[int]] = {}


class Timing(Record):
    """One of several engines that were timed in turns."""

    ms: float
    noise: float = 0.0
    """The standard error of its time against the others', as a share."""
    copies: float = 0.0
    """The milliseconds that its inputs and outputs take to copy, which are no part of `ms`."""


class LayerTime(Record):
    name: str
    ms: float
    nodes: list[str] = []

    @property
    def hides_nodes(self) -> bool:
        """Whether it is a fused region that does not say what it holds."""
        return not self.nodes and self.name.startswith("{ForeignNode")


class NodeAudit(Record):
    node: str
    wanted: Precision
    accumulate: Accumulate | None = None
    status: Literal["honoured", "violated", "not-observable"]
    seen: list[str] = []
    kernels: list[str] = []
    witness: str | None = None
    """Where the kernels do not show it: a sample on which FP16 in this node could not give the engine's result."""


class OverrideAudit(Record):
    """Violated if any of the rule's nodes is; else not observable if any is."""

    rule: str
    status: Literal["honoured", "violated", "not-observable"]
    nodes: list[NodeAudit]


class Audit(Record):
    overrides: list[OverrideAudit] = []
    kernels: int = 0
    kernel_share: dict[str, float] = {}
    """The share of kernels in each type, by the narrowest floating-point or quantised type at their boundary."""
