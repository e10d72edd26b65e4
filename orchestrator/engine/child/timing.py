"""Times the sample that is bound to a session."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.core.measurements import Latency, LayerTime
from orchestrator.engine.child.gpu import Gpu, Work
from orchestrator.engine.child.session import Session
from orchestrator.engine.inspector import read_kernels
from orchestrator.samples.store import Array, Tensors

_WARM_UP_SECONDS = 0.2
_ROUNDS = 5
_ROUND_MS = 150
_FEWEST, _MOST = 3, 500
_COPIES = 5
_PROFILED_RUNS = 5


def replay(session: Session) -> Work | None:
    """The bound sample's inference as a CUDA graph, where it can be one."""
    # Capturing an engine that must read a size back in mid-run is bound to fail.
    graph = None if session.data_dependent else session.gpu.capture(session.try_enqueue)
    session.adapter.errors.clear()
    return graph


def measure_latency(session: Session, outputs: Tensors) -> Latency:
    gpu, graph = session.gpu, replay(session)
    work = graph or session.enqueue
    count = min(max(round(_ROUND_MS / warm_up(gpu, work)), _FEWEST), _MOST)
    rounds = [gpu.time(work, count) for _ in range(_ROUNDS)]
    times = np.concatenate(rounds)
    uploads = [array for name, array in session.feed.items() if name not in session.inputs.on_host]
    launch = "CUDA graph" if graph else "no CUDA graph"
    return Latency(
        median=statistics.median(map(statistics.median, rounds)),
        p95=float(np.percentile(times, 95)),
        p99=float(np.percentile(times, 99)),
        throughput_per_s=1000 / float(times.mean()) if times.any() else None,
        copy_in=_copy_time(gpu, uploads, gpu.upload),
        copy_out=_copy_time(gpu, list(outputs.values()), lambda address, data: gpu.download(data, address)),
        iterations=len(times),
        method=f"CUDA events after warm-up, {launch}, middle of {_ROUNDS} medians of {count}, {gpu.backend}",
        shapes={_model_name(name, outputs): list(array.shape) for name, array in session.feed.items()},
    )


def profile_layers(session: Session, inspector: Mapping[str, Any]) -> list[LayerTime]:
    """Last of all: a profiler slows the context for good."""
    trt = session.adapter.trt
    times: dict[str, list[float]] = defaultdict(list)

    class Profiler(trt.IProfiler):  # type: ignore[misc,name-defined]
        def __init__(self) -> None:
            trt.IProfiler.__init__(self)

        def report_layer_time(self, name: str, ms: float) -> None:
            times[name].append(ms)

    session.context.profiler = _profiler = Profiler()
    for _ in range(_PROFILED_RUNS):
        session.enqueue()
        session.gpu.synchronize()
    nodes = {kernel.name: list(kernel.nodes) for kernel in read_kernels(inspector)}
    return [
        # A layer inside a loop reports several times a run.
        LayerTime(name=name, ms=statistics.median(each) * len(each) / _PROFILED_RUNS, nodes=nodes.get(name, []))
        for name, each in times.items()
    ]


def warm_up(gpu: Gpu, work: Work) -> float:
    """Bring the clocks up, and return roughly the milliseconds that one inference takes."""
    end = time.monotonic() + _WARM_UP_SECONDS
    times = gpu.time(work, _FEWEST)
    while time.monotonic() < end:
        times = gpu.time(work, _FEWEST)
    return max(statistics.median(times), 1e-3)


def _copy_time(gpu: Gpu, arrays: Sequence[Array], copy: Callable[[int, Array], object]) -> float:
    """Through page-locked memory, as an application that cares would copy."""
    sizes = [array.nbytes for array in arrays if array.size]
    if not sizes:
        return 0.0
    host, address = gpu.page_locked(max(sizes)), gpu.allocate(max(sizes))
    times = gpu.time(lambda: [copy(address, host[:size]) for size in sizes], _COPIES)
    gpu.free(address)
    return statistics.median(times)


def _model_name(name: str, outputs: Tensors) -> str:
    return name[2:] if name.startswith("__") and name[2:] in outputs else name
