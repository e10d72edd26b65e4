"""Applies builder options. One that this TensorRT lacks is an error, where TensorRT would warn or say nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from orchestrator.engine.child.network import layers

if TYPE_CHECKING:
    from collections.abc import Sequence

    from orchestrator.engine.child.adapter import Adapter
    from orchestrator.engine.child.gpu import Gpu
    from orchestrator.engine.options import BuildOptions


def configure(adapter: Adapter, builder: Any, config: Any, options: BuildOptions) -> None:
    trt = adapter.trt
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # The audit needs types and node names.
    if options.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace)
    if options.optimization_level is not None:
        if not hasattr(config, "builder_optimization_level") or options.optimization_level not in range(6):
            fix = "builder.optimization_level takes 0 to 5, from TensorRT 8.6 on."
            raise adapter.lacks(f"optimisation level {options.optimization_level}", fix)
        config.builder_optimization_level = options.optimization_level
    if options.aux_streams is not None:
        if not hasattr(config, "max_aux_streams"):
            raise adapter.lacks("auxiliary streams", "Remove builder.aux_streams, or use TensorRT 8.6 or later.")
        config.max_aux_streams = options.aux_streams
    if options.tactic_sources is not None:
        _allow_tactic_sources(adapter, config, options.tactic_sources)
    if not options.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if options.typing == "weak":
        _allow_precisions(adapter, config, options)
    if options.dla_core is not None:
        _use_dla(adapter, builder, config, options)
    _make_portable(adapter, config, options)


def can_spare_libraries(adapter: Adapter, gpu: Gpu | None) -> bool:
    """Whether the build would time the kernels of cuDNN and cuBLAS in vain. Releases after 8.5 no longer do."""
    return adapter.version.startswith("8.5.") and gpu is not None and float(gpu.capability) >= 8


def spare_libraries(adapter: Adapter, network: Any, config: Any) -> None:
    """Plugins get their handles to those libraries through the same setting, so a network with one keeps them."""
    if any(layer.type.name.startswith("PLUGIN") for layer in layers(network)):
        return
    sources = adapter.trt.TacticSource
    libraries = sum(1 << int(source) for source in (sources.CUBLAS, sources.CUBLAS_LT, sources.CUDNN))
    config.set_tactic_sources(config.get_tactic_sources() & ~libraries)


def only_prefer_pins(adapter: Adapter, config: Any) -> None:
    flags = adapter.trt.BuilderFlag
    config.clear_flag(flags.OBEY_PRECISION_CONSTRAINTS)
    config.set_flag(flags.PREFER_PRECISION_CONSTRAINTS)


def tf32_findings(adapter: Adapter, gpu: Gpu | None, options: BuildOptions) -> list[dict[str, Any]]:
    if options.tf32:
        return []
    if adapter.is_rtx:
        message = f"builder.tf32: false has no effect on {adapter.title}, which may still run FP32 MatMuls in TF32."
        return [dict(code="tf32-no-effect", message=message, fix="For true FP32, use target.runtime: tensorrt.")]
    if gpu and float(gpu.capability) < 8:
        message = f"builder.tf32: false has no effect on the {gpu.name}, which has no TF32."
        return [dict(code="tf32-no-effect", severity="info", message=message)]
    return []


def _allow_tactic_sources(adapter: Adapter, config: Any, names: Sequence[str]) -> None:
    """The names only permit, so one that a release has dropped, as 11 has cuDNN, is no error."""
    mask = 0
    for name in names:
        source = getattr(adapter.trt.TacticSource, name.upper().replace("-", "_"), None)
        if source is not None:
            mask |= 1 << int(source)
    if not config.set_tactic_sources(mask):
        raise adapter.lacks(f"the tactic sources [{', '.join(names)}]", "Remove builder.tactic_sources.")


def _allow_precisions(adapter: Adapter, config: Any, options: BuildOptions) -> None:
    flags = adapter.trt.BuilderFlag
    for precision in options.allowed:
        # 8.6 names FP8 but cannot build it; it came to work with BF16.
        if precision in ("bf16", "fp8") and not hasattr(flags, "BF16"):
            raise adapter.lacks(precision.upper(), "Use fp16 or int8, or TensorRT 10 or later.")
        if precision != "fp32":
            config.set_flag(getattr(flags, precision.upper()))
    if options.pins:
        config.set_flag(flags.OBEY_PRECISION_CONSTRAINTS)


def _use_dla(adapter: Adapter, builder: Any, config: Any, options: BuildOptions) -> None:
    if options.dla_core not in range(builder.num_DLA_cores):
        what = f"DLA core {options.dla_core} here, where it finds {builder.num_DLA_cores} DLA cores"
        raise adapter.lacks(what, "Remove builder.dla, or build on a Jetson that has that core.")
    config.default_device_type = adapter.trt.DeviceType.DLA
    config.DLA_core = options.dla_core
    if options.gpu_fallback:
        config.set_flag(adapter.trt.BuilderFlag.GPU_FALLBACK)


def _make_portable(adapter: Adapter, config: Any, options: BuildOptions) -> None:
    trt = adapter.trt
    if (name := options.hardware_compatibility) != "none":
        level = getattr(getattr(trt, "HardwareCompatibilityLevel", None), name.upper().replace("-", "_"), None)
        if level is None or adapter.is_rtx:
            fix = "Remove builder.hardware_compatibility. TensorRT-RTX takes its GPU from target.gpu."
            raise adapter.lacks(f"hardware compatibility {name}", fix if adapter.is_rtx else "Use a newer TensorRT.")
        config.hardware_compatibility_level = level
    if options.version_compatible:
        # TensorRT-RTX has the flag, but its packages lack the lean runtime that such a plan embeds.
        if adapter.is_rtx or not hasattr(trt.BuilderFlag, "VERSION_COMPATIBLE"):
            raise adapter.lacks("version-compatible engines", "Remove builder.version_compatible.")
        config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
