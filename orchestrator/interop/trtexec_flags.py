"""The trtexec flags that mean what a recipe means, for one release."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import get_args

import onnx_ir as ir

from orchestrator.core.choices import TacticSource
from orchestrator.core.errors import InputError
from orchestrator.core.tensors import Precision, Span
from orchestrator.graph.dataflow import reads_quantised
from orchestrator.interop.releases import Release
from orchestrator.recipe.builder import Builder

_LONGEST_ARGUMENT = 128 * 1024 - 64
"""Linux refuses to start a program with a longer one."""
_CONVERTERS = {"Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "Shape", "Size"}
_LIBRARY_TACTICS = {"cublas", "cublas-lt", "cudnn"}
"""TensorRT 11 no longer has these."""
_HARDWARE = {"ampere-plus": ("ampere+", (8, 6)), "same-compute-capability": ("sameComputeCapability", (10, 9))}


def pairs(values: Mapping[str, str]) -> str:
    """trtexec takes a name that has a colon in single quotes, which must get past the shell."""
    return ",".join(f"'{name}':{value}" if ":" in name else f"{name}:{value}" for name, value in values.items())


def sizes(shapes: Mapping[str, Sequence[int]]) -> str:
    return pairs({name: "x".join(map(str, shape)) for name, shape in shapes.items()})


def profile_flags(spans: Mapping[str, Span]) -> list[str]:
    ends = {end: {name: getattr(span, end) for name, span in spans.items()} for end in ("min", "opt", "max")}
    return [f"--{end}Shapes={sizes(shapes)}" for end, shapes in ends.items() if shapes]


def typing_flags(release: Release, allowed: Sequence[Precision] | None) -> list[str]:
    """`allowed` is None under strong typing, which is all that 11 has."""
    if allowed is None:
        return ["--stronglyTyped"] if release < (11, 0) else []
    return [f"--{precision}" for precision in allowed if precision != "fp32"]


def pin_flags(model: ir.Model, pins: Mapping[str, Precision], release: Release, *, dla: bool = False) -> list[str]:
    """By exact names, the one form that every release takes. Nodes whose names trtexec cannot take are renamed."""
    nodes = {node: pin for node in model.graph.all_nodes() if (pin := pins.get(str(node.name))) and _takes_a_pin(node)}
    crowded = sum(len(str(node.name).encode()) + 8 for node in nodes) > _LONGEST_ARGUMENT
    taken = {node.name for node in model.graph.all_nodes()}
    fresh = (name for number in range(len(taken) + len(nodes)) if (name := f"p{number}") not in taken)
    for node in nodes:
        if crowded or not str(node.name).isprintable() or set(str(node.name)) & set(",'*"):
            node.name = next(fresh)
    computing = pairs({str(node.name): precision for node, precision in nodes.items()})
    storing = pairs({str(node.name): kind for node, kind in nodes.items() if all(map(_is_float, node.outputs))})
    if len(computing.encode()) > _LONGEST_ARGUMENT:
        message = f"{len(nodes):,} layer constraints do not fit on trtexec's command line."
        raise InputError(message, "Pin fewer nodes, or use TensorRT 10 or later with `mode: strongly-typed`.")
    # For a DLA trtexec sets `prefer` itself, and TensorRT refuses that beside `obey`.
    # When told to obey, 8.5 refuses some Q/DQ networks, and a script has no second try.
    may_refuse = release < (8, 6) and any(map(reads_quantised, model.graph.all_nodes()))
    strictness = f"--precisionConstraints={'prefer' if dla or may_refuse else 'obey'}"
    flags = [strictness, f"--layerPrecisions={computing}"] if computing else []
    return flags + ([f"--layerOutputTypes={storing}"] if storing else [])


def builder_flags(release: Release, builder: Builder) -> Iterator[str]:
    """One that the release lacks is an error."""
    if not builder.tf32:
        yield "--noTF32"
    if builder.workspace is not None:
        yield f"--memPoolSize=workspace:{builder.workspace / 2**20:f}".rstrip("0").rstrip(".")
    if builder.optimization_level is not None:
        _require(release, (8, 6), "optimization_level")
        yield f"--builderOptimizationLevel={builder.optimization_level}"
    if builder.aux_streams is not None:
        _require(release, (8, 6), "aux_streams")
        yield f"--maxAuxStreams={builder.aux_streams}"
    if builder.tactic_sources is not None:
        yield _tactic_flag(release, builder.tactic_sources)
    if builder.hardware_compatibility != "none":
        level, first = _HARDWARE[builder.hardware_compatibility]
        _require(release, first, "hardware_compatibility")
        yield f"--hardwareCompatibilityLevel={level}"
    if builder.timing_cache:
        yield "--timingCacheFile=timing.cache"
    if builder.dla and builder.dla.gpu_fallback:
        yield "--allowGPUFallback"
    yield "--buildOnly" if release < (8, 6) else "--skipInference"


def shared_flags(
    release: Release, builder: Builder, plugins: Sequence[str], asked: Container[str] = ()
) -> Iterator[str]:
    """Those that both building and running need. `asked` are the plugins that register nothing when they are opened."""
    opening = "plugins" if release < (8, 6) else "staticPlugins"
    yield from (f"--{'dynamicPlugins' if path in asked else opening}={path}" for path in plugins)
    if builder.dla:
        yield f"--useDLACore={builder.dla.core}"
    if builder.version_compatible:
        _require(release, (8, 6), "version_compatible")
        yield "--versionCompatible"


def copy_flags(release: Release) -> list[str]:
    """From 11 on, trtexec copies neither inputs nor outputs unless it is told to."""
    return ["--includeDataTransfers"] if release >= (11, 0) else []


def once_flags(release: Release) -> list[str]:
    """For one inference."""
    flags = ["--iterations=1", "--warmUp=0", "--duration=0", *copy_flags(release)]
    return flags + (["--noCudaGraph"] if release >= (11, 0) else [])


def timing_flags(release: Release, *, dla: bool) -> list[str]:
    """With a CUDA graph, as a run times engines. That is the default from 11 on, and a DLA cannot be captured."""
    graph = (["--noCudaGraph"] if dla else []) if release >= (11, 0) else [] if dla else ["--useCudaGraph"]
    return ["--warmUp=200", "--iterations=15", "--duration=1", *graph]


def _tactic_flag(release: Release, allowed: Container[TacticSource]) -> str:
    """trtexec changes TensorRT's default set, so every source that the release has is turned on or off."""
    switches = []
    for source in get_args(TacticSource):
        if release < (11, 0) or source not in _LIBRARY_TACTICS:
            switches.append(("+" if source in allowed else "-") + source.upper().replace("-", "_"))
    return f"--tacticSources={','.join(switches)}"


def _require(release: Release, first: Release, key: str) -> None:
    if release < first:
        message = f"This builder.{key} needs TensorRT {first[0]}.{first[1]}, and the bundle is for an earlier one."
        raise InputError(message, "Remove the key, or name the device's exact version with --tensorrt.")


def _takes_a_pin(node: ir.Node) -> bool:
    """trtexec pins an exact name unchecked, and TensorRT rejects a float type on a layer that converts or counts."""
    if reads_quantised(node):  # Its Q/DQ nodes decide its type.
        return False
    return node.op_type not in _CONVERTERS and any(map(_is_float, (*node.inputs, *node.outputs)))


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype is not None and value.dtype.is_floating_point()
