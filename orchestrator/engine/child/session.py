"""Runs samples through an execution context."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.core.errors import EngineError
from orchestrator.engine.child.adapter import Adapter
from orchestrator.engine.child.elements import storage, type_of, widen
from orchestrator.engine.child.gpu import Gpu
from orchestrator.engine.child.inputs import Inputs, tensor_names

if TYPE_CHECKING:
    from orchestrator.samples.store import Array, Tensors


_ALIGNMENT = 256
"""What TensorRT asks of a tensor's address."""


class Buffer:
    """Device memory that only grows. It is never empty: TensorRT wants an address even for an empty tensor."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._size = 0
        self.address = 0

    def reserve(self, size: int) -> int:
        if size > self._size or not self.address:
            size = max(size, self._size * 3 // 2, _ALIGNMENT)  # A decoder's cache grows a little with every call.
            self.release()
            self.address, self._size = self._gpu.allocate(size), size
        return self.address

    def release(self) -> None:
        if self.address:
            self._gpu.free(self.address)
        self.address = self._size = 0


class OnGpu:
    """A contiguous input that is on the GPU already. `owner` keeps its memory alive."""

    __slots__ = ("address", "dtype", "owner", "shape")

    def __init__(self, address: int, shape: tuple[int, ...], dtype: str, owner: object) -> None:
        self.address, self.shape, self.dtype, self.owner = address, shape, dtype, owner


class Session:
    def __init__(self, adapter: Adapter, gpu: Gpu, engine: Any, context: Any) -> None:
        self.adapter, self.gpu, self.context = adapter, gpu, context
        self.inputs = Inputs(engine)
        self.feed: Mapping[str, Any] = {}
        """The bound sample, which also keeps alive the host memory that shape inputs point to."""
        self.types = {name: type_of(engine, name) for name in tensor_names(engine, "OUTPUT")}
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Like `types`, of the outputs."""
        self.buffers = {name: Buffer(gpu) for name in (*self.inputs.names, *self.types)}
        """Between runs, an output's may be exchanged for another."""
        self.host_outputs: Tensors = {}
        self._on_host = {name for name in self.types if engine.get_tensor_location(name).name == "HOST"}
        self._item_sizes = {name: storage(kind).itemsize for name, kind in self.types.items()}
        self._allocators: dict[str, Any] = {}
        self._reserved: dict[str, int] = {}
        """The bytes that each output on the GPU needs before a run."""
        self._bound: dict[str, int] = {}
        self._profile = 0
        self._shaped_for: object = None

    @property
    def data_dependent(self) -> bool:
        return bool(self._allocators)

    @property
    def output_sizes(self) -> list[int]:
        """In bytes, of the last inference."""
        return [self._size_of(name) for name in self.types]

    def infer(self, sample: Mapping[str, Array]) -> Tensors:
        """Leaves the sample bound, so that `enqueue` repeats it."""
        self.run(self.inputs.convert(sample))
        return {name: self.fetch(name) for name in self.types}

    def run(self, feed: Mapping[str, Array | OnGpu]) -> None:
        """Takes the engine's own names and types, and leaves the outputs in `buffers`."""
        self.adapter.errors.clear()
        shaping = [feed[name].shape for name in self.inputs.dynamic]
        fresh = shaping != self._shaped_for or bool(self.inputs.on_host)
        self._shaped_for, self.feed = None, feed
        if fresh:
            self._shape_inputs(feed)
            for name in self.inputs.on_host:  # New values may lie at the old address.
                self._bound.pop(name, None)
        addresses = {name: self._place(name, value) for name, value in feed.items()}
        if fresh:
            self._bind(addresses)  # Shape inputs are read when an output's shape is asked for.
            for name in self.types:
                self._shape_output(name)
        for name, size in self._reserved.items():
            addresses[name] = self.buffers[name].reserve(size)
        for name in self._on_host:
            self.host_outputs[name] = np.empty(self.shapes[name], storage(self.types[name]))
            addresses[name] = self.host_outputs[name].ctypes.data
        for name in self._allocators:
            addresses.pop(name, None)
        self._bind(addresses)
        self.enqueue()
        self.gpu.synchronize()
        self._shaped_for = shaping

    def fetch(self, name: str) -> Array:
        if name in self._on_host:
            return self.host_outputs[name]
        array = np.empty(self.shapes[name], storage(self.types[name]))
        if array.size:
            self.gpu.download(_as_bytes(array), self.buffers[name].address)
            self.gpu.synchronize()
        return widen(array, self.types[name])

    def try_enqueue(self) -> bool:
        return bool(self.context.execute_async_v3(self.gpu.stream))

    def enqueue(self) -> None:
        self._check(self.try_enqueue())

    def _bind(self, addresses: Mapping[str, int]) -> None:
        for name, address in addresses.items():
            if self._bound.get(name) != address:
                self._check(self.context.set_tensor_address(name, address))
                self._bound[name] = address

    def _shape_inputs(self, feed: Mapping[str, Array | OnGpu]) -> None:
        if (profile := self.inputs.profile_for(feed)) != self._profile:
            self._check(self.context.set_optimization_profile_async(profile, self.gpu.stream))
            self.gpu.synchronize()
            self._profile = profile
            self._bound.clear()
        for name in self.inputs.dynamic:
            self._check(self.context.set_input_shape(name, tuple(feed[name].shape)))

    def _place(self, name: str, value: Array | OnGpu) -> int:
        """The address at which the engine reads an input."""
        if isinstance(value, OnGpu):
            if value.address and not value.address % _ALIGNMENT:
                return value.address
            size = math.prod(value.shape) * storage(value.dtype).itemsize
            address = self.buffers[name].reserve(size)
            if size:
                self.gpu.copy(address, value.address, size)
            return address
        if name in self.inputs.on_host:
            return int(value.ctypes.data)
        address = self.buffers[name].reserve(value.nbytes)
        if value.size:
            self.gpu.upload(address, _as_bytes(value))
        return address

    def _shape_output(self, name: str) -> None:
        try:
            self.shapes[name] = tuple(self.context.get_tensor_shape(name))
        except ValueError as error:  # The rank is -1 where the inputs' shapes contradict each other.
            raise EngineError(self.adapter.reason(), code="run-failed") from error
        if -1 in self.shapes[name] and name not in self._allocators:
            self._allocators[name] = _allocator(self.adapter.trt, self.buffers, self.shapes)
            self._check(self.context.set_output_allocator(name, self._allocators[name]))
        if name not in self._on_host:
            self._reserved[name] = 0 if name in self._allocators else self._size_of(name)

    def _size_of(self, name: str) -> int:
        return math.prod(self.shapes[name]) * self._item_sizes[name]

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise EngineError(self.adapter.reason(), code="run-failed")


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _allocator(trt: Any, buffers: Mapping[str, Buffer], shapes: dict[str, tuple[int, ...]]) -> Any:
    """For an output whose size only the run itself reveals."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)

        def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
            return buffers[name].reserve(size)

        def reallocate_output_async(self, name: str, memory: Any, size: int, alignment: int, stream: Any) -> int:
            return buffers[name].reserve(size)

        def notify_shape(self, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

    return Allocator()
