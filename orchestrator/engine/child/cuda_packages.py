"""CUDA through cuda-bindings or pycuda, for where the driver's library cannot be reached directly."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from orchestrator.core.errors import EngineError
from orchestrator.engine.child.gpu import Gpu, NoGpuError

if TYPE_CHECKING:
    from orchestrator.engine.child.gpu import Work


class CudaBindings(Gpu):
    backend = "cuda-bindings"

    def __init__(self) -> None:
        self._api: Any = import_module("cuda.bindings.runtime")
        try:
            self._call("cudaGetDeviceCount")
            properties = self._call("cudaGetDeviceProperties", 0)
        except (EngineError, RuntimeError) as error:  # Releases before 12.9 raise where the driver is missing.
            raise NoGpuError(f"cuda-bindings finds no GPU: {error}") from error
        self.name = properties.name.partition(b"\0")[0].decode()
        self.capability = f"{properties.major}.{properties.minor}"
        self.memory_bytes = properties.totalGlobalMem
        self.cuda_version = self._call("cudaDriverGetVersion")
        self.bus_id = f"{properties.pciDomainID:04x}:{properties.pciBusID:02x}:{properties.pciDeviceID:02x}"

    def activate(self) -> None:
        self._call("cudaSetDevice", 0)
        self._stream = self._call("cudaStreamCreate")
        self.stream = int(self._stream)

    def allocate(self, size: int) -> int:
        return int(self._call("cudaMalloc", size))

    def free(self, address: int) -> None:
        self._call("cudaFree", address)

    def page_locked(self, size: int) -> Any:
        import numpy as np

        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(self._call("cudaMallocHost", size))))

    def upload(self, address: int, data: Any) -> None:
        kind = self._api.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._call("cudaMemcpyAsync", address, data.ctypes.data, data.nbytes, kind, self._stream)

    def download(self, data: Any, address: int) -> None:
        kind = self._api.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._call("cudaMemcpyAsync", data.ctypes.data, address, data.nbytes, kind, self._stream)

    def synchronize(self) -> None:
        self._call("cudaStreamSynchronize", self._stream)

    def time(self, work: Work, count: int) -> list[float]:
        pairs = [(self._call("cudaEventCreate"), self._call("cudaEventCreate")) for _ in range(count)]
        for start, end in pairs:
            self._call("cudaEventRecord", start, self._stream)
            work()
            self._call("cudaEventRecord", end, self._stream)
        self.synchronize()
        times = [self._call("cudaEventElapsedTime", start, end) for start, end in pairs]
        for start, end in pairs:
            self._call("cudaEventDestroy", start)
            self._call("cudaEventDestroy", end)
        return times

    def capture(self, enqueue: Callable[[], bool]) -> Work | None:
        mode = self._api.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaStreamBeginCapture", self._stream, mode)
        enqueued = enqueue()
        status, graph = self._api.cudaStreamEndCapture(self._stream)
        if enqueued and not int(status):
            status, executable = self._api.cudaGraphInstantiate(graph, 0)
            if not int(status):
                return lambda: self._call("cudaGraphLaunch", executable, self._stream)
        self._api.cudaGetLastError()  # Or the next call would report the failed capture as its own.
        return None

    def _call(self, function: str, *arguments: object) -> Any:
        status, *values = getattr(self._api, function)(*arguments)
        if int(status):
            raise EngineError(f"{function} returned {status.name}", code="run-failed")
        return values[0] if values else None


class PyCuda(Gpu):
    """pycuda has no stream capture, so its timings include the launch of each kernel."""

    backend = "pycuda"

    def __init__(self) -> None:
        self._api: Any = import_module("pycuda.driver")
        try:
            self._api.init()
            self._device = self._api.Device(0)
        except self._api.Error as error:
            raise NoGpuError(f"pycuda finds no GPU: {error}") from error
        self.name = self._device.name()
        self.capability = "{}.{}".format(*self._device.compute_capability())
        self.memory_bytes = self._device.total_memory()
        self.cuda_version = self._api.get_driver_version()
        self.bus_id = self._device.pci_bus_id().lower().partition(".")[0]
        self._allocations: dict[int, Any] = {}

    def activate(self) -> None:
        self._context = self._device.retain_primary_context()
        self._context.push()
        self._stream = self._api.Stream()
        self.stream = int(self._stream.handle)

    def allocate(self, size: int) -> int:
        allocation = self._api.mem_alloc(size)
        self._allocations[int(allocation)] = allocation
        return int(allocation)

    def free(self, address: int) -> None:
        self._allocations.pop(address).free()

    def page_locked(self, size: int) -> Any:
        return self._api.pagelocked_empty((size,), "uint8")

    def upload(self, address: int, data: Any) -> None:
        self._api.memcpy_htod_async(address, data, self._stream)

    def download(self, data: Any, address: int) -> None:
        self._api.memcpy_dtoh_async(data, address, self._stream)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def time(self, work: Work, count: int) -> list[float]:
        pairs = [(self._api.Event(), self._api.Event()) for _ in range(count)]
        for start, end in pairs:
            start.record(self._stream)
            work()
            end.record(self._stream)
        self.synchronize()
        return [end.time_since(start) for start, end in pairs]
