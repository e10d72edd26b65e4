"""Outputs that stay on the GPU. Each owns its memory, which a later call reuses once the program has dropped it."""

import sys
from typing import Any

import numpy as np

from orchestrator.engine.child.cuda_driver import CudaDriver
from orchestrator.engine.child.elements import storage, widen
from orchestrator.engine.child.session import Buffer
from orchestrator.samples.store import Array
from orchestrator.serving import dlpack

_MOST_SPARE = 2


class Pool:
    """The spare buffers of one output."""

    def __init__(self, gpu: CudaDriver) -> None:
        self.gpu = gpu
        self._spare: list[Buffer] = []
        self._closed = False

    def take(self) -> Buffer:
        while len(self._spare) > _MOST_SPARE:
            self._spare.pop().release()
        return self._spare.pop() if self._spare else Buffer(self.gpu)

    def give_back(self, buffer: Buffer) -> None:
        """The collector calls this, from any thread and at any moment."""
        self._spare.append(buffer)
        if self._closed and not sys.is_finalizing():
            self.close()

    def close(self) -> None:
        self._closed = True
        with self.gpu:
            while self._spare:
                self._spare.pop().release()


class GpuArray:
    """A finished, contiguous tensor. `torch.from_dlpack` and `cupy.asarray` take it without a copy."""

    __slots__ = ("__weakref__", "_buffer", "_pool", "address", "dtype", "shape")

    def __init__(self, buffer: Buffer, pool: Pool, shape: tuple[int, ...], dtype: str) -> None:
        self.shape, self.dtype, self.address = shape, dtype, buffer.address
        self._buffer, self._pool = buffer, pool

    @property
    def device(self) -> int:
        return self._pool.gpu.index

    def __del__(self) -> None:
        self._pool.give_back(self._buffer)

    def __reduce__(self) -> Any:
        raise TypeError("A GpuArray cannot be copied or pickled. Use its numpy().")

    def __repr__(self) -> str:
        return f"GpuArray(shape={self.shape}, dtype={self.dtype})"

    def numpy(self) -> Array:
        """A copy. BF16 and FP8 come as float32."""
        return widen(download(self._pool.gpu, self.address, self.shape, self.dtype), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("A GpuArray reaches NumPy only as a copy.")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("A GpuArray is shared as it is. numpy() makes a copy.")
        return dlpack.capsule_of(self, self.address, self.shape, self.dtype, self.device)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if (kind := storage(self.dtype)).name != self.dtype:
            raise AttributeError(f"The CUDA array interface has no {self.dtype}. Use DLPack.")
        address = self.address if all(self.shape) else 0
        return {"version": 3, "data": (address, False), "shape": self.shape, "typestr": kind.str, "strides": None}


def download(gpu: CudaDriver, address: int, shape: tuple[int, ...], dtype: str) -> Array:
    array = np.empty(shape, storage(dtype))
    if array.size:
        with gpu:
            gpu.download_now(array, address)
    return array
