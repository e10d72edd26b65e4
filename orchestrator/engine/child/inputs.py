"""Fits samples to an engine: their names, their types, and the profile that covers them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.core.errors import InputError
from orchestrator.engine.child.elements import narrow, type_of
from orchestrator.engine.child.profiles import for_input

if TYPE_CHECKING:
    from orchestrator.samples.store import Array, Tensors


def tensor_names(engine: Any, mode: str) -> list[str]:
    """`mode` is `INPUT` or `OUTPUT`."""
    names = (engine.get_tensor_name(index) for index in range(engine.num_io_tensors))
    return [name for name in names if engine.get_tensor_mode(name).name == mode]


class Inputs:
    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self.names = tensor_names(engine, "INPUT")
        self.dynamic = [name for name in self.names if -1 in tuple(engine.get_tensor_shape(name))]
        self.on_host = [name for name in self.names if engine.is_shape_inference_io(name)]

    def convert(self, sample: Mapping[str, Array]) -> Tensors:
        """The sample under the engine's names and in its types."""
        return {name: self._convert(name, sample) for name in self.names}

    def profile_for(self, feed: Tensors) -> int:
        profiles = range(self._engine.num_optimization_profiles)
        misfits = [self._misfit(feed, index) for index in profiles]
        if None in misfits:
            return misfits.index(None)
        raise InputError(
            f"A sample fits no optimisation profile: {'; '.join(map(str, misfits))}.",
            "Widen model.shapes or model.values, or leave the sample out.",
        )

    def distance_from_opt(self, feed: Tensors) -> float:
        """From the first profile's usual shapes, by ratio, so that every dimension counts alike."""
        pairs = [(feed[name].shape, self._engine.get_tensor_profile_shape(name, 0)[1]) for name in self.dynamic]
        return sum(abs(math.log((a + 1) / (b + 1))) for shape, opt in pairs for a, b in zip(shape, opt))

    def _convert(self, name: str, sample: Mapping[str, Array]) -> Array:
        array = for_input(name, sample)
        if array is None:
            raise InputError(f"A sample lacks the engine's input {name!r}.", f"It has: {', '.join(sample)}.")
        shape, dtype = list(self._engine.get_tensor_shape(name)), type_of(self._engine, name)
        if array.ndim != len(shape) or any(b not in (a, -1) for a, b in zip(array.shape, shape)):
            message = f"A sample gives the input {name!r} the shape {list(array.shape)}, but the engine takes {shape}."
            raise InputError(message, "Use samples of the model that the engine was built from.")
        converted = narrow(array, dtype)
        if "int" in dtype and not np.array_equal(converted, array):
            raise InputError(
                f"The input {name!r} has values from {array.min()} to {array.max()}, which its {dtype} cannot hold.",
                "TensorRT 8 narrows int64 to int32. Use smaller values, or TensorRT 10 or later.",
            )
        return converted

    def _misfit(self, feed: Tensors, profile: int) -> str | None:
        ranges: list[tuple[str, Sequence[int], Any]] = [
            (name, feed[name].shape, self._engine.get_tensor_profile_shape(name, profile)) for name in self.dynamic
        ]
        # With a single profile there is nothing to choose, and TensorRT checks the values itself.
        if self._engine.num_optimization_profiles > 1:
            ranges += [(name, feed[name].ravel().tolist(), self._values(name, profile)) for name in self.on_host]
        for name, given, (low, _, high) in ranges:
            if not all(a <= b <= c for a, b, c in zip(low, given, high)):
                return f"{name} is {list(given)}, outside {list(low)} to {list(high)}"
        return None

    def _values(self, name: str, profile: int) -> Sequence[Sequence[int]]:
        engine = self._engine
        modern = hasattr(engine, "get_tensor_profile_values")
        # By position: the keywords' names are swapped in the bindings.
        return list((engine.get_tensor_profile_values if modern else engine.get_profile_shape_input)(profile, name))
