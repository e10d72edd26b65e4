"""The record of what a runtime does. `rtx.py` and `classic.py` fill it in, and `lookup.py` picks one for a target.

Code above this package asks the traits, and not which runtime it has. They are among the parameters of each task that
reads them, so a changed figure makes its results again. They are no part of a lock file's fingerprint.
"""

from typing import Literal

from orchestrator.core.host import RuntimeKind
from orchestrator.core.record import Record
from orchestrator.core.tensors import Precision
from orchestrator.targets.gpus import Gpu
from orchestrator.targets.release import runtime_title
from orchestrator.targets.version import same_minor

Typing = Literal["strong", "weak"]
"""Whether the types are written in the graph, or chosen by TensorRT within layer constraints."""

Fault = Literal["attention-needs-even-sums", "unscaled-quantised-sums", "fused-add-races"]
"""A fault that is worked around only where a runtime has it.

- `attention-needs-even-sums`: an attention cannot run if only one of its two products accumulates in FP32.
- `unscaled-quantised-sums`: a quantised product stores its sums before it scales them, which overflows FP16.
- `fused-add-races`: a convolution with a fused Add reads the other operand before the kernel in front has written it.
"""


class Bench(Record):
    """The release and the GPU on whose engines a table was measured."""

    runtime: RuntimeKind
    version: str
    capability: str
    gpu: str
    """As a sentence names it, such as `an H200`."""

    @property
    def title(self) -> str:
        return f"{runtime_title(self.runtime, self.version)} on {self.gpu}"

    def stands_for(self, runtime: RuntimeKind | None, version: str | None, gpu: Gpu | None) -> bool:
        """Whether that target has the same kernels: those of one minor release, for one compute capability."""
        same_release = runtime == self.runtime and same_minor(version, self.version)
        return same_release and gpu is not None and gpu.capability == self.capability


class CostRates(Record):
    """What FP32 costs more than FP16, in microseconds. The rates only order the search's candidates."""

    measured_on: Bench
    per_element: float
    """Of a tensor that is read or written."""
    per_flop: float
    per_node: float
    """Keeps a plan short where nothing else decides."""
    per_heavy_node: float
    """For a convolution, a matrix product or a recurrent layer."""
    per_cast: float
    sums_share: float
    """The part of a product's cost that FP32 accumulation takes, in a kernel that still reads and writes FP16."""
    widened_share: float
    """The same, where FP32 accumulation needs an FP32 kernel."""
    per_unfused_score: float
    """For each score of an attention that loses its fused kernel."""
    wide_head: int
    """With heads wider than this, FP32 accumulation slows the fused attention kernel by `per_wide_score`."""
    per_wide_score: float


class ErrorModel(Record):
    """What kernels lose inside a node. `graph/emulation/kernels.py` predicts an engine's error from it."""

    measured_on: Bench
    fp16_accumulators: list[Literal["Conv", "Einsum", "Gemm", "MatMul"]]
    """The operators whose FP16 kernels also accumulate in FP16."""
    terms_per_step: int
    """How many terms a tensor core adds before it rounds the sum."""
    few_terms: int
    """With no more channels in a group, or terms in a sum, a kernel does without tensor cores."""
    small_filter: int
    """A filter of at most so many taps, on `few_terms` channels, packs several taps into one step."""
    channels_per_pass: int
    """A convolution with no more channels is summed tap by tap, and any other channel by channel."""
    split_depth: int
    split_results: int
    split_steps: int
    """A product of at least `split_depth` terms, with at most `split_results` results, is summed in pieces to fill the
    GPU. It errs like one of so many steps."""
    least_fused_width: int
    """An attention with narrower heads gets no fused kernel."""
    softmax_rounds_sum: bool
    """Whether an FP16 Softmax outside a fused attention rounds its sum, and the inverse of that, to FP16."""


class RewriteSavings(Record):
    """Which rewrites the search tries first. Only an engine's time decides whether one is kept."""

    measured_on: Bench
    usual: dict[str, float]
    """By rewrite, the part that it usually saves of the time of the kernels that hold its nodes.

    Rewrites are tried by that saving times the kernels' share of the engine, and equals in this order. One that saves 0
    is only a long shot.
    """
    unlisted: float
    """The saving of any other rewrite, which comes behind its equals."""

    def of(self, rewrite: str) -> float:
        return self.usual.get(rewrite, self.unlisted)

    def rank(self, rewrite: str) -> int:
        return list(self.usual).index(rewrite) if rewrite in self.usual else len(self.usual)


class Traits(Record):
    typings: list[Typing]
    """The first is used unless the recipe needs the other."""
    tf32: Literal["always", "optional", "never"]
    """When FP32 products round their operands to TF32. `optional` follows `builder.tf32`."""
    refused_types: dict[Precision, list[str]]
    """The operators that ONNX allows in a type, but that the runtime does not build in it."""
    faults: list[Fault]
    slow_builds: bool
    """Whether a build chooses kernels by timing them. It then needs a GPU to itself, and holds only for that GPU."""
    seconds_per_build: int
    """What each build that a search may make adds to its default time limit."""
    costs: CostRates
    errors: ErrorModel
    rewrites: RewriteSavings

    def types_weakly(self, *, wanted: bool) -> bool:
        """Whether plans are lowered to layer constraints, if the recipe has `wanted` that or not."""
        return "weak" in self.typings if wanted else self.typings[0] == "weak"

    def rounds_to_tf32(self, *, allowed: bool) -> bool:
        """Whether FP32 products do, if the recipe has `allowed` it or not."""
        return self.tf32 == "always" or (self.tf32 == "optional" and allowed)

    def borrowed(self, runtime: RuntimeKind | None, version: str | None, gpu: Gpu | None) -> dict[str, str]:
        """The tables that were not measured on this target, each with where it was."""
        benches = {
            "costs": self.costs.measured_on,
            "errors": self.errors.measured_on,
            "rewrites": self.rewrites.measured_on,
        }
        return {table: bench.title for table, bench in benches.items() if not bench.stands_for(runtime, version, gpu)}
