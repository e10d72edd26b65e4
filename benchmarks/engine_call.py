"""What `orchestrator.Engine` adds to a call with PyTorch's GPU tensors. Needs a GPU and PyTorch.

    python benchmarks/engine_call.py ENGINE

The baseline is the least that a program can do: enqueue the same context, whose tensors are bound already, and wait.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import orchestrator
from orchestrator.engine.child.channel import Channel
from orchestrator.engine.child.locks import gpu_lock

CALLS, ROUNDS = 30, 9


class OnlyDlpack:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OnlyInterface:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    @property
    def __cuda_array_interface__(self) -> object:
        return self._tensor.__cuda_array_interface__


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(CALLS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def main(path: Path) -> None:
    engine = orchestrator.Engine(path)
    session, shapes = engine._state._session, engine.report.latency_ms.shapes
    tensors = {
        spec.name: torch.ones(shapes[spec.name], dtype=getattr(torch, spec.dtype), device="cuda")
        for spec in engine.inputs
    }
    print(f"{engine.report.name}: {len(engine.inputs)} inputs, {len(engine.outputs)} outputs")
    with Path("/dev/null").open("wb") as nowhere, gpu_lock(session.gpu, Channel(nowhere), exclusive=True):
        for label, form in {
            "PyTorch": lambda t: t,
            "DLPack": OnlyDlpack,
            "CUDA array interface": OnlyInterface,
        }.items():
            feed = {name: form(tensor) for name, tensor in tensors.items()}
            rounds = [
                (
                    milliseconds(lambda feed=feed: engine(feed)),
                    milliseconds(lambda: (session.enqueue(), session.gpu.synchronize())),
                )
                for _ in range(ROUNDS)
            ]
            bare, added = statistics.median(b for _, b in rounds), statistics.median(a - b for a, b in rounds)
            print(f"  {label}: {added:.3f} ms added to {bare:.3f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
