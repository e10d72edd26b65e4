"""The recipe format."""

from typing import Literal

from orchestrator.core.tensors import Precision, Span
from orchestrator.recipe.acceptance import Acceptance
from orchestrator.recipe.base import Section
from orchestrator.recipe.sources import SampleSource

RECIPE_VERSION = 1
BlockKind = Literal["layernorm", "rmsnorm", "l2norm", "groupnorm", "instancenorm", "attention", "linear-attention"]


class Export(Section):
    command: list[str]
    """Run in the recipe's folder, without a shell. `{output}` is the file to write, `{python}` this Python."""
    inputs: list[str] = []
    """Files that the command reads, as globs. It runs again when one of them changes."""


class ModelSource(Section):
    path: str | None = None
    """A path relative to the recipe, `hf://org/repo/file`, or a URL with `sha256`."""
    sha256: str | None = None
    """The model file's expected hash."""
    export: Export | None = None
    """A command that writes the model, in place of `path`. Runs code."""
    shapes: list[dict[str, Span]] = []
    """Shape ranges of dynamic inputs; a list gives several profiles. Default: the range that the samples span."""
    values: dict[str, Span] = {}
    """Value ranges of inputs that hold shapes. Default: the range that the samples span."""


class Target(Section):
    gpu: str = "auto"
    """A name such as `rtx-4500-ada` or `orin`, a capability such as `sm_89`, or this machine's."""
    runtime: Literal["auto", "tensorrt", "tensorrt-rtx"] = "auto"
    version: str = "auto"
    """The TensorRT version to lower for, such as `"8.6"`, even where it is not installed."""


class Override(Section):
    """All keys of a rule must match. Later rules win."""

    name: str | None = None
    """A glob over node names."""
    regex: str | None = None
    """A regular expression, searched for in node names."""
    op: str | None = None
    """An ONNX operator type."""
    block: BlockKind | None = None
    """A structure, whether exported as one node or many."""
    precision: Precision


class SearchBudget(Section):
    max_seconds: float = 1800
    """The search starts no further trial after this long."""
    max_builds: int = 16
    """Most engines that the search builds."""


class PrecisionSettings(Section):
    mode: Literal["strongly-typed", "weak-fp16", "fp32"] = "strongly-typed"
    default: Literal["fp16", "bf16", "int8", "fp8", "as-is"] = "fp16"
    """The type of nodes that no rule selects. Not for mode `fp32`."""
    unquantised: Literal["fp16", "fp32"] = "fp16"
    """Under `int8` and `fp8`, the type of what is not quantised."""
    auto: bool = False
    """Search for the nodes that need more precision."""
    budget: SearchBudget = SearchBudget()
    overrides: list[Override] = []
    io: Literal["keep", "fp16"] = "keep"
    """`fp16` makes the engine's FP32 inputs and outputs FP16."""
    fuse_layernorm: bool = True
    """Replace a spelled-out LayerNorm with the single operator, where the target has it."""


class Dla(Section):
    core: int = 0
    gpu_fallback: bool = True


class Builder(Section):
    workspace: int | None = None
    """In bytes, or as `2GiB`. Default: TensorRT's."""
    optimization_level: int | None = None
    """0 to 5. Default: TensorRT's."""
    tf32: bool = True
    timing_cache: str | None = None
    """A file that keeps kernel timings (TensorRT-RTX: compiled kernels) between runs."""
    plugins: list[str] = []
    """Shared libraries to load. Runs code."""
    dla: Dla | None = None
    hardware_compatibility: Literal["none", "ampere-plus", "same-compute-capability"] = "none"
    version_compatible: bool = False
    timeout: float = 7200
    """Seconds that one build, or one validation of an engine, may take."""


class Reference(Section):
    """At most one key. Default: the model itself, in FP32 on ONNX Runtime."""

    model: str | None = None
    """Another ONNX model with the same inputs and outputs."""
    outputs: list[str] = []
    """Stored outputs, one for each validation sample."""
    engine: Literal["fp32"] | None = None
    """The FP32 engine."""


class Calibration(Section):
    samples: SampleSource | None = None
    """Steers ranges, scales and the search. Default: the validation samples."""
    method: Literal["minmax", "percentile", "entropy", "mse"] = "mse"
    """How INT8 and FP8 scales are chosen."""
    percentile: float = 99.99
    cache: str | None = None
    """A TensorRT calibration cache to take scales from."""


class Validation(Section):
    samples: SampleSource | None = None
    """Decides the verdict. Default: the calibration samples."""
    split: float | None = None
    """Hold this share of the calibration samples out for validation, in place of `samples`."""
    seed: int = 0
    """Seeds the split."""


class Recipe(Section):
    """One model for one target in one precision: a matrix has been expanded into several of these."""

    version: int
    name: str
    """Names the folder of results. Default: the file's stem."""
    model: ModelSource
    target: Target = Target()
    precision: PrecisionSettings = PrecisionSettings()
    builder: Builder = Builder()
    reference: Reference = Reference()
    calibration: Calibration = Calibration()
    validation: Validation = Validation()
    acceptance: Acceptance
