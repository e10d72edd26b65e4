"""Builds one engine."""

from __future__ import annotations

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.core.errors import EngineError
from orchestrator.engine.child.adapter import Adapter
from orchestrator.engine.child.approach import REGION_IN_FP32, Approach, skipped_fp16_region
from orchestrator.engine.child.backends import find_gpu
from orchestrator.engine.child.calibrator import use_scales
from orchestrator.engine.child.channel import STAY, Channel
from orchestrator.engine.child.failures import build_error
from orchestrator.engine.child.gpu import Gpu
from orchestrator.engine.child.locks import gpu_lock
from orchestrator.engine.child.network import has_found_sizes, parse
from orchestrator.engine.child.options import (
    can_spare_libraries,
    configure,
    only_prefer_pins,
    spare_libraries,
    tf32_findings,
)
from orchestrator.engine.child.pins import has_free_products, pin_layers
from orchestrator.engine.child.profiles import add_profiles
from orchestrator.engine.child.progress import progress_monitor
from orchestrator.engine.child.timing_cache import TimingCache
from orchestrator.engine.child.trial import named_target, set_target, try_gpu

if TYPE_CHECKING:
    from orchestrator.engine.jobs import BuildJob

_ROOM_TO_STAY = 10 * 2**30
"""A waiting builder holds up to 1.5 GB, which a smaller GPU needs for its engines."""


class _Built(NamedTuple):
    plan: Any
    findings: list[dict[str, Any]]


class _Tools:
    """A process has one logger, and its first builder takes seconds to load. So both are kept for further jobs."""

    adapter: Adapter | None = None
    builder: Any = None


def build(job: BuildJob, channel: Channel) -> object:
    if _Tools.adapter:
        channel.log(f"{_Tools.adapter.title}, still loaded")
    adapter = _Tools.adapter = _Tools.adapter or Adapter.start(job.options.runtime, job.plugins, channel)
    result = _parse_only(adapter, job) if job.options.parse_only else _build_engine(adapter, job)
    if not _may_stay(adapter, job):
        channel.finish(result)
    channel.result(result)
    return STAY


def _may_stay(adapter: Adapter, job: BuildJob) -> bool:
    """TensorRT-RTX starts quickly, and a plugin may keep state."""
    if adapter.is_rtx or job.plugins:
        return False
    gpu = find_gpu()
    return gpu is not None and gpu.memory_bytes >= _ROOM_TO_STAY


def _parse_only(adapter: Adapter, job: BuildJob) -> dict[str, Any]:
    adapter.channel.phase("parsing the model")
    network = adapter.create_network(_create_builder(adapter), strong=job.options.typing == "strong")
    adapter.errors.clear()
    parse(adapter, network, job)
    return dict(engine_bytes=0)


def _build_engine(adapter: Adapter, job: BuildJob) -> dict[str, Any]:
    gpu = find_gpu()
    target = _rtx_target(adapter, gpu, job.options.capability) if adapter.is_rtx else None
    # TensorRT chooses kernels by timing them, and may take all of the GPU's memory. TensorRT-RTX uses the CPU alone.
    with gpu_lock(gpu, adapter.channel, exclusive=True) if gpu and not adapter.is_rtx else nullcontext():
        plan, findings = _build_plan(adapter, job, gpu, target)
    adapter.channel.phase("writing the engine")
    (job.folder / "model.engine").write_bytes(plan)
    return dict(engine_bytes=plan.nbytes, findings=findings + tf32_findings(adapter, gpu, job.options))


def _rtx_target(adapter: Adapter, gpu: Gpu | None, capability: str | None) -> Any:
    capability = capability or (gpu.capability if gpu else None)
    if capability is None:
        return None
    if (named := named_target(adapter, capability)) is not None:
        return named
    if gpu is None or gpu.capability != capability:
        fix = "Build on that GPU, or use target.runtime: tensorrt."
        raise adapter.lacks(f"compute capability {capability} as a target", fix)
    with gpu_lock(gpu, adapter.channel, exclusive=False):
        adapter.channel.phase(f"trying the {gpu.name}")
        gpu.activate()
        return try_gpu(adapter, gpu)[0]


def _build_plan(adapter: Adapter, job: BuildJob, gpu: Gpu | None, target: Any) -> _Built:
    adapter.channel.phase("creating the builder")
    builder = _create_builder(adapter)
    approach = Approach(libraries=job.options.tactic_sources is not None or not can_spare_libraries(adapter, gpu))
    while True:
        try:
            return _try(adapter, builder, job, target, approach)
        except EngineError:
            if (revised := approach.after_failure(adapter.errors)) == approach:
                raise
        approach = revised
        adapter.channel.log(f"Building again, with {approach}")


def _try(adapter: Adapter, builder: Any, job: BuildJob, target: Any, approach: Approach) -> _Built:
    channel, options = adapter.channel, job.options
    network = adapter.create_network(builder, strong=options.typing == "strong")
    config = builder.create_builder_config()
    configure(adapter, builder, config, options)
    set_target(config, target)
    if approach.pins_as_wishes and options.pins:
        only_prefer_pins(adapter, config)

    channel.phase("parsing the model")
    adapter.errors.clear()
    parser = parse(adapter, network, job)
    if options.version_compatible:
        config.plugins_to_serialize = parser.get_used_vc_plugin_libraries()
    if not approach.libraries:
        spare_libraries(adapter, network, config)
    needs_profile = approach.always_profile or (not adapter.has_strong_typing and has_found_sizes(network))
    add_profiles(builder, network, config, options.profiles, always=needs_profile)
    if options.typing == "weak":
        pins = {node: pin for node, pin in options.pins.items() if node not in job.quantised}
        channel.log(f"Pinned {pin_layers(adapter, network, job.nodes, pins, set(job.beyond_fp16))} layers")
    _calibrator = use_scales(adapter, config, job.scales) if job.scales else None
    timings = None
    if job.timing_cache and not adapter.is_rtx:  # TensorRT-RTX times nothing here.
        timings = TimingCache(adapter, config, job.timing_cache, same_model=job.cache_fits)
    if hasattr(adapter.trt, "IProgressMonitor"):
        config.progress_monitor = _monitor = progress_monitor(adapter.trt, channel)

    channel.phase("building the engine")
    adapter.errors.clear()
    adapter.warnings.clear()
    plan = builder.build_serialized_network(network, config)
    findings = timings.save() if timings else []
    if plan is None:
        raise build_error(adapter, network, job.nodes)
    lost = skipped_fp16_region(adapter.warnings) and has_free_products(network)
    return _Built(plan, findings + [REGION_IN_FP32] * lost)


def _create_builder(adapter: Adapter) -> Any:
    try:
        _Tools.builder = _Tools.builder or adapter.trt.Builder(adapter.logger)
    except TypeError as error:  # The bindings' word for a constructor that returned null.
        raise EngineError(adapter.reason(), "TensorRT builds only on a GPU. Run `trt-recipe doctor`.") from error
    return _Tools.builder
