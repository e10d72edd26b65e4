"""CUDA through the driver's own library, which needs nothing installed. All that it calls is in CUDA 11.4 to 13."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any

from orchestrator.core.errors import EngineError
from orchestrator.engine.child.gpu import Gpu, NoGpuError

if TYPE_CHECKING:
    from orchestrator.engine.child.gpu import Work

# The unsuffixed names of some are the 32-bit forms of CUDA 3, which `cuda.h` hides behind macros.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceTotalMem_v2": (POINTER(c_size_t), c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuStreamCreate": (POINTER(c_void_p), c_uint),
    "cuStreamDestroy_v2": (c_void_p,),
    "cuStreamSynchronize": (c_void_p,),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemAllocHost_v2": (POINTER(c_void_p), c_size_t),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuEventCreate": (POINTER(c_void_p), c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamEndCapture": (c_void_p, POINTER(c_void_p)),
    "cuGraphInstantiateWithFlags": (POINTER(c_void_p), c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
}
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
    "PCI_DOMAIN_ID": 50,
    "PCI_BUS_ID": 33,
    "PCI_DEVICE_ID": 34,
}
CAPTURE_THREAD_LOCAL = 1


class CudaDriver(Gpu):
    backend = "driver"

    def __init__(self, index: int = 0) -> None:
        try:
            library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
            self._api = {name: getattr(library, name) for name in SIGNATURES}
        except OSError as error:
            raise NoGpuError(f"the driver's library cannot be loaded: {error}") from error
        except AttributeError as error:
            raise NoGpuError(f"the driver is older than CUDA 11.4: {error}") from error
        for name, arguments in SIGNATURES.items():
            self._api[name].argtypes = arguments
        try:
            self._describe(index)
        except EngineError as error:
            raise NoGpuError(f"the driver finds no GPU: {error}") from error

    def _describe(self, index: int) -> None:
        self._call("cuInit", 0)
        self._device = self._get("cuDeviceGet", index)
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._device)
        major, minor, *place = (self._get("cuDeviceGetAttribute", key, self._device) for key in ATTRIBUTES.values())
        self.name, self.capability = name.value.decode(), f"{major}.{minor}"
        self.memory_bytes = self._get("cuDeviceTotalMem_v2", self._device)
        self.cuda_version = self._get("cuDriverGetVersion")
        self.bus_id = "{:04x}:{:02x}:{:02x}".format(*place)
        self.index, self._context = index, 0

    def activate(self) -> None:
        self._call("cuCtxSetCurrent", self._primary_context())
        self.open_stream()

    def open_stream(self) -> None:
        self.stream = self._get("cuStreamCreate", 0)

    def close_stream(self) -> None:
        self._call("cuStreamDestroy_v2", self.stream)

    def __enter__(self) -> None:
        """In place of `activate`, for a thread of someone else's program, which gets its own context back."""
        self._call("cuCtxPushCurrent_v2", self._primary_context())

    def __exit__(self, *_: object) -> None:
        self._get("cuCtxPopCurrent_v2")

    def allocate(self, size: int) -> int:
        return int(self._get("cuMemAlloc_v2", size))

    def free(self, address: int) -> None:
        self._call("cuMemFree_v2", address)

    def page_locked(self, size: int) -> Any:
        import numpy as np

        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self._get("cuMemAllocHost_v2", size)))

    def upload(self, address: int, data: Any) -> None:
        self._call("cuMemcpyHtoDAsync_v2", address, data.ctypes.data, data.nbytes, self.stream)

    def download(self, data: Any, address: int) -> None:
        self._call("cuMemcpyDtoHAsync_v2", data.ctypes.data, address, data.nbytes, self.stream)

    def download_now(self, data: Any, address: int) -> None:
        """Needs no stream."""
        self._call("cuMemcpyDtoH_v2", data.ctypes.data, address, data.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync_v2", target, source, size, self.stream)

    def synchronize(self, stream: int | None = None) -> None:
        self._call("cuStreamSynchronize", self.stream if stream is None else stream)

    def time(self, work: Work, count: int) -> list[float]:
        pairs = [(self._get("cuEventCreate", 0), self._get("cuEventCreate", 0)) for _ in range(count)]
        for start, end in pairs:
            self._call("cuEventRecord", start, self.stream)
            work()
            self._call("cuEventRecord", end, self.stream)
        self.synchronize()
        times = [self._get("cuEventElapsedTime", start, end) for start, end in pairs]
        for start, end in pairs:
            self._call("cuEventDestroy_v2", start)
            self._call("cuEventDestroy_v2", end)
        return times

    def capture(self, enqueue: Callable[[], bool]) -> Work | None:
        graph, executable = c_void_p(), c_void_p()
        self._call("cuStreamBeginCapture_v2", self.stream, CAPTURE_THREAD_LOCAL)
        enqueued = enqueue()
        if self._api["cuStreamEndCapture"](self.stream, byref(graph)) or not enqueued:
            return None
        if self._api["cuGraphInstantiateWithFlags"](byref(executable), graph, 0):
            return None
        return lambda: self._call("cuGraphLaunch", executable, self.stream)

    def _primary_context(self) -> int:
        self._context = self._context or self._get("cuDevicePrimaryCtxRetain", self._device)
        return self._context

    def _get(self, function: str, *arguments: object) -> Any:
        """For a function whose first parameter receives its answer."""
        answer = SIGNATURES[function][0]._type_()
        self._call(function, byref(answer), *arguments)
        return answer.value

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._api[function](*arguments):
            name = c_char_p()
            self._api["cuGetErrorName"](status, byref(name))
            raise EngineError(f"{function} returned {name.value.decode() if name.value else status}", code="run-failed")
