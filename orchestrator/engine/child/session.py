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


class _Buffer:
    """Device memory that only grows. It is never empty: TensorRT wants an address even for an empty tensor."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._size = 0
        self.address = 0

    def reserve(self, size: int) -> int:
        if size > self._size or not self.address:
            if self.address:
                self._gpu.free(self.address)
            self._size = max(size, 256)
            self.address = self._gpu.allocate(self._size)
        return self.address


class Session:
    def __init__(self, adapter: Adapter, gpu: Gpu, engine: Any, context: Any) -> None:
        self.adapter, self.gpu, self.context = adapter, gpu, context
        self.inputs = Inputs(engine)
        self.feed: Tensors = {}
        """The bound sample, which also keeps alive the host memory that shape inputs point to."""
        self._engine = engine
        self._outputs = tensor_names(engine, "OUTPUT")
        self._types = {name: type_of(engine, name) for name in self._outputs}
        self._buffers = {name: _Buffer(gpu) for name in (*self.inputs.names, *self._outputs)}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._allocators: dict[str, Any] = {}
        self._host_outputs: Tensors = {}
        self._profile = 0

    @property
    def data_dependent(self) -> bool:
        return bool(self._allocators)

    @property
    def output_sizes(self) -> list[int]:
        """In bytes, of the last inference."""
        return [math.prod(self._shapes[name]) * storage(self._types[name]).itemsize for name in self._outputs]

    def infer(self, sample: Mapping[str, Array]) -> Tensors:
        """Leaves the sample bound, so that `enqueue` repeats it."""
        self.adapter.errors.clear()
        self._bind_inputs(self.inputs.convert(sample))
        for name in self._outputs:
            self._bind_output(name)
        self.enqueue()
        self.gpu.synchronize()
        return {name: widen(self._fetch(name), self._types[name]) for name in self._outputs}

    def try_enqueue(self) -> bool:
        return bool(self.context.execute_async_v3(self.gpu.stream))

    def enqueue(self) -> None:
        self._check(self.try_enqueue())

    def _bind_inputs(self, feed: Tensors) -> None:
        if (profile := self.inputs.profile_for(feed)) != self._profile:
            self._check(self.context.set_optimization_profile_async(profile, self.gpu.stream))
            self.gpu.synchronize()
            self._profile = profile
        for name in self.inputs.dynamic:
            self._check(self.context.set_input_shape(name, feed[name].shape))
        for name, array in feed.items():
            if name in self.inputs.on_host:
                address = array.ctypes.data
            else:
                address = self._buffers[name].reserve(array.nbytes)
                if array.size:
                    self.gpu.upload(address, _as_bytes(array))
            self._check(self.context.set_tensor_address(name, address))
        self.feed = feed

    def _bind_output(self, name: str) -> None:
        try:
            shape = self._shapes[name] = tuple(self.context.get_tensor_shape(name))
        except ValueError as error:  # The rank is -1 where the inputs' shapes contradict each other.
            raise EngineError(self.adapter.reason(), code="run-failed") from error
        if name in self._allocators:
            return
        if -1 in shape:
            self._allocators[name] = _allocator(self.adapter.trt, self._buffers[name], self._shapes)
            self._check(self.context.set_output_allocator(name, self._allocators[name]))
            return
        array = np.empty(shape, storage(self._types[name]))
        if self._engine.get_tensor_location(name).name == "HOST":
            self._host_outputs[name] = array
            self._check(self.context.set_tensor_address(name, array.ctypes.data))
        else:
            self._check(self.context.set_tensor_address(name, self._buffers[name].reserve(array.nbytes)))

    def _fetch(self, name: str) -> Array:
        if name in self._host_outputs:
            return self._host_outputs[name]
        array = np.empty(self._shapes[name], storage(self._types[name]))
        if array.size:
            self.gpu.download(_as_bytes(array), self._buffers[name].address)
            self.gpu.synchronize()
        return array

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise EngineError(self.adapter.reason(), code="run-failed")


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _allocator(trt: Any, buffer: _Buffer, shapes: dict[str, tuple[int, ...]]) -> Any:
    """For an output whose size only the run itself reveals."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)

        def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
            return buffer.reserve(size)

        def reallocate_output_async(self, name: str, memory: Any, size: int, alignment: int, stream: Any) -> int:
            return buffer.reserve(size)

        def notify_shape(self, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

    return Allocator()
