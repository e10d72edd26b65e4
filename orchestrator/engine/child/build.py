"""Builds one engine."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.core.errors import EngineError
from orchestrator.engine.child.adapter import Adapter
from orchestrator.engine.child.backends import find_gpu
from orchestrator.engine.child.calibrator import use_scales
from orchestrator.engine.child.channel import Channel
from orchestrator.engine.child.failures import build_error
from orchestrator.engine.child.gpu import Gpu
from orchestrator.engine.child.locks import gpu_lock, read_cache, unusable_cache, update_cache
from orchestrator.engine.child.network import parse
from orchestrator.engine.child.options import configure, tf32_findings
from orchestrator.engine.child.pins import pin_layers
from orchestrator.engine.child.profiles import add_profiles
from orchestrator.engine.child.trial import named_target, set_target, try_gpu

if TYPE_CHECKING:
    from orchestrator.engine.jobs import BuildJob


def build(job: BuildJob, channel: Channel) -> None:
    adapter = Adapter.start(job.options.runtime, job.plugins, channel)
    if job.options.parse_only:
        channel.phase("parsing the model")
        builder = _create_builder(adapter)
        _parser = parse(adapter, adapter.create_network(builder, strong=job.options.typing == "strong"), job)
        channel.finish(dict(engine_bytes=0))
        return
    gpu = find_gpu()
    target = _rtx_target(adapter, gpu, job.options.capability) if adapter.is_rtx else None
    # TensorRT chooses kernels by timing them, and may take all of the GPU's memory. TensorRT-RTX uses the CPU alone.
    with gpu_lock(gpu, channel, exclusive=True) if gpu and not adapter.is_rtx else nullcontext():
        plan, findings = _build_plan(adapter, job, target)
    channel.phase("writing the engine")
    (job.folder / "model.engine").write_bytes(plan)
    channel.finish(dict(engine_bytes=plan.nbytes, findings=findings + tf32_findings(adapter, gpu, job.options)))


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


def _build_plan(adapter: Adapter, job: BuildJob, target: Any) -> tuple[Any, list[dict[str, Any]]]:
    channel, options = adapter.channel, job.options
    channel.phase("creating the builder")
    builder = _create_builder(adapter)
    network = adapter.create_network(builder, strong=options.typing == "strong")
    config = builder.create_builder_config()
    configure(adapter, builder, config, options)
    set_target(config, target)

    channel.phase("parsing the model")
    adapter.errors.clear()
    _parser = parse(adapter, network, job)
    add_profiles(builder, network, config, options.profiles)
    if options.typing == "weak":
        pins = {node: pin for node, pin in options.pins.items() if node not in job.quantised}
        channel.log(f"Pinned {pin_layers(adapter, network, job.nodes, pins)} layers")
    _calibrator = use_scales(adapter, config, job.scales) if job.scales else None
    # TensorRT-RTX times nothing here; its cache holds the kernels that it compiles at run time.
    timings = _TimingCache(adapter, config, job.timing_cache) if job.timing_cache and not adapter.is_rtx else None
    if hasattr(adapter.trt, "IProgressMonitor"):
        config.progress_monitor = _monitor = _progress_monitor(adapter)

    channel.phase("building the engine")
    adapter.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise build_error(adapter, network)
    return plan, timings.save() if timings else []


def _create_builder(adapter: Adapter) -> Any:
    try:
        return adapter.trt.Builder(adapter.logger)
    except TypeError as error:  # The bindings' word for a constructor that returned null.
        raise EngineError(adapter.reason(), "TensorRT builds only on a GPU. Run `trt-recipe doctor`.") from error


class _TimingCache:
    def __init__(self, adapter: Adapter, config: Any, path: Path) -> None:
        self._title, self._config, self._path = adapter.title, config, path
        self._cache = config.create_timing_cache(read_cache(path))
        self._usable = self._cache is not None and config.set_timing_cache(self._cache, False)

    def save(self) -> list[dict[str, Any]]:
        return update_cache(self._path, self._merge) if self._usable else [unusable_cache(self._path, self._title)]

    def _merge(self, stored: bytes) -> bytes:
        """Other builds may have added to the file meanwhile."""
        if stored and (theirs := self._config.create_timing_cache(stored)) is not None:
            self._cache.combine(theirs, False)
        return bytes(self._cache.serialize())


def _progress_monitor(adapter: Adapter) -> Any:
    trt, channel = adapter.trt, adapter.channel
    totals: dict[str, int] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            if parent:
                channel.step(name, always=name not in totals)
            totals[name] = steps

        def step_complete(self, name: str, step: int) -> bool:
            channel.step(f"{name} {step + 1}/{totals.get(name, '?')}")
            return True

        def phase_finish(self, name: str) -> None:
            pass

    return Monitor()
