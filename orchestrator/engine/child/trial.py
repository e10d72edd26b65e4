"""Finds out whether a TensorRT works on a GPU by trying it: its support matrix errs both ways."""

from __future__ import annotations

from typing import Any

from orchestrator.engine.child.adapter import Adapter
from orchestrator.engine.child.gpu import Gpu


def named_target(adapter: Adapter, capability: str) -> Any:
    """TensorRT-RTX's constant for a capability such as `8.9`, or None."""
    return getattr(adapter.trt.ComputeCapability, f"SM{capability.replace('.', '')}", None)


def set_target(config: Any, target: Any) -> None:
    """None leaves TensorRT-RTX its default set, and is all that other runtimes take."""
    if target is not None:
        config.num_compute_capabilities = 1
        config.set_compute_capability(target, 0)


def try_gpu(adapter: Adapter, gpu: Gpu) -> tuple[Any, str | None]:
    """The target whose plans load on this active GPU, and None; or None, and why no plan loads."""
    candidates = [None]
    if adapter.is_rtx:
        named = named_target(adapter, gpu.capability)
        candidates = [None, adapter.trt.ComputeCapability.CURRENT] if named is None else [named]
    for target in candidates:
        adapter.errors.clear()
        if _loads(adapter, target):
            return target, None
    return None, adapter.reason()


def _loads(adapter: Adapter, target: Any) -> bool:
    trt = adapter.trt
    try:
        builder = trt.Builder(adapter.logger)
    except TypeError:  # The bindings' word for a constructor that returned null.
        return False
    network = adapter.create_network(builder, strong=adapter.has_strong_typing)
    layer = network.add_activation(network.add_input("x", trt.DataType.FLOAT, (1, 8)), trt.ActivationType.RELU)
    network.mark_output(layer.get_output(0))
    config = builder.create_builder_config()
    set_target(config, target)
    plan = builder.build_serialized_network(network, config)
    runtime = trt.Runtime(adapter.logger)
    engine = None if plan is None else runtime.deserialize_cuda_engine(plan)
    loads = engine is not None and engine.create_execution_context() is not None
    del engine  # Before its runtime.
    return loads
