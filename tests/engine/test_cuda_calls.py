"""The real cuda-bindings converts a call's arguments before it looks for a driver, so they can be checked anywhere."""

import numpy as np
import pytest

from orchestrator.engine.child import cuda_driver
from orchestrator.engine.child.backends import find_gpu
from orchestrator.engine.child.cuda_packages import CudaBindings

api = pytest.importorskip("cuda.bindings.runtime")


class Driverless:
    """Makes each real call, then answers as a driver would."""

    def __init__(self):
        self.called = set()
        self._memory = np.zeros(16, np.uint8)
        self._answers = {
            "cudaGetDeviceProperties": api.cudaDeviceProp(),
            "cudaDriverGetVersion": 13000,
            "cudaStreamCreate": api.cudaStream_t(64),
            "cudaEventCreate": api.cudaEvent_t(64),
            "cudaStreamEndCapture": api.cudaGraph_t(64),
            "cudaGraphInstantiate": api.cudaGraphExec_t(64),
            "cudaMalloc": 256,
            "cudaMallocHost": self._memory.ctypes.data,
            "cudaEventElapsedTime": 1.0,
        }

    def __getattr__(self, name):
        real = getattr(api, name)

        def call(*arguments):
            _, *values = real(*arguments)
            self.called.add(name)
            return api.cudaError_t.cudaSuccess, *(self._answers.get(name) for _ in values)

        return real if isinstance(real, type) else call


def test_every_call_suits_the_real_bindings(monkeypatch):
    if find_gpu():
        pytest.skip("made-up handles must not reach a driver")
    driverless = Driverless()
    monkeypatch.setattr("orchestrator.engine.child.cuda_packages.import_module", lambda _: driverless)
    gpu = CudaBindings()
    gpu.activate()
    address, host = gpu.allocate(16), gpu.page_locked(16)
    gpu.upload(address, host)
    gpu.download(host[:8], address)
    assert gpu.time(gpu.capture(lambda: True), 2) == [1.0, 1.0]
    assert gpu.capture(lambda: False) is None
    gpu.free(address)
    assert (gpu.stream, gpu.bus_id, host.nbytes) == (64, "0000:00:00", 16)
    assert {"cudaGraphLaunch", "cudaMemcpyAsync", "cudaGetLastError"} <= driverless.called


def test_the_drivers_constants_and_names_are_those_of_nvidias_bindings():
    from cuda.bindings import driver

    for name, number in cuda_driver.ATTRIBUTES.items():
        assert getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}") == number
    assert driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL == cuda_driver.CAPTURE_THREAD_LOCAL
    assert all(hasattr(driver, name.removesuffix("_v2")) for name in cuda_driver.SIGNATURES if "WithFlags" not in name)
