"""A stand-in for cuda-bindings. Every stretch between two events takes 50 ms by its clock."""

import enum
import types

import standin_device as device
from standin_surface import fault, record

cudaError_t = enum.IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorMemoryAllocation": 2, "cudaErrorUnknown": 999})
cudaMemcpyKind = enum.IntEnum("cudaMemcpyKind", ["cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost"])
cudaStreamCaptureMode = enum.IntEnum("cudaStreamCaptureMode", ["cudaStreamCaptureModeThreadLocal"])
OK = cudaError_t.cudaSuccess


def _answering(*values):
    return lambda *_: (OK, *values)


cudaStreamSynchronize = cudaEventRecord = cudaEventDestroy = cudaGetLastError = cudaGraphLaunch = _answering()
cudaStreamCreate = cudaEventCreate = cudaGraphInstantiate = _answering(7)
cudaDriverGetVersion = _answering(13000)


def cudaGetDeviceCount():
    return cudaError_t[fault("device") or "cudaSuccess"], 1


def cudaGetDeviceProperties(index):
    major, minor = device.CAPABILITY
    place = {"pciDomainID": 0xFFFF, "pciBusID": device.BUS, "pciDeviceID": 0}
    return OK, types.SimpleNamespace(name=b"Stand-in", major=major, minor=minor, totalGlobalMem=2**33, **place)


def cudaSetDevice(index):
    device.active = True
    return (cudaError_t[fault("activate") or "cudaSuccess"],)


def cudaMalloc(size):
    return cudaError_t[fault("allocate") or "cudaSuccess"], device.allocate(size)


cudaMallocHost = cudaMalloc


def cudaFree(address):
    device.free(address)
    return (OK,)


def cudaMemcpyAsync(destination, source, size, kind, stream):
    device.copy(destination, source, size, upload=kind == cudaMemcpyKind.cudaMemcpyHostToDevice)
    return (OK,)


def cudaEventElapsedTime(start, end):
    record("timed")
    return OK, 50.0


def cudaStreamBeginCapture(stream, mode):
    device.capturing = True
    return (OK,)


def cudaStreamEndCapture(stream):
    device.capturing = False
    return OK, 7
