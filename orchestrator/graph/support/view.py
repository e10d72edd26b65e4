"""What is known of a model's tensors for every input."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.shapes import Analysis, Shapes
from orchestrator.graph.support.release import Release
from orchestrator.graph.support.sizes import Sizes
from orchestrator.graph.values import inputs_of, op_of, read_tensor

Array = NDArray[Any]


class View:
    """The analysis is made only when a question needs it, which in most models none does."""

    def __init__(self, model: ir.Model, release: Release, bounds: Sequence[Shapes] = ()) -> None:
        """`bounds` are the least and the greatest input shapes of each profile, if those are known."""
        self.model, self.release, self.opset, self._bounds = model, release, opset_of(model), bounds

    @cached_property
    def analysis(self) -> Sizes:
        return Sizes(self.model)

    @cached_property
    def _at_bounds(self) -> list[Analysis]:
        return [Analysis(self.model, shapes) for shapes in self._bounds]

    def greatest(self, size: ir.Value) -> int | None:
        """Of a size that follows from the inputs' shapes, at the bounds."""
        seen = [analysis.constant(size) for analysis in self._at_bounds]
        return (
            max(int(each.max()) for each in seen if each is not None)
            if any(each is not None for each in seen)
            else None
        )

    def longest(self, value: ir.Value) -> list[int]:
        """The shape at the bounds, with 1 for what is not known."""
        shapes = [shape for shape in (self.shape(value), *(each.shape(value) for each in self._at_bounds)) if shape]
        return [max(size or 1 for size in column) for column in zip(*shapes, strict=False)]

    def never_equal(self, size: ir.Value, number: ir.Value) -> bool:
        """Whether an axis is longer than a constant at every bound, and so between them."""
        gather, bar = size.producer(), self.constant(number, 1)
        if (
            gather is None
            or bar is None
            or op_of(gather) != "Gather"
            or op_of(inputs_of(gather)[0].producer()) != "Shape"
        ):
            return False
        seen = [analysis.constant(size) for analysis in self._at_bounds]
        return bool(seen) and all(each is not None and (each > bar).all() for each in seen)

    def shape(self, value: ir.Value | None) -> list[int | None] | None:
        if value is None or not isinstance(value.type, ir.TensorType | None):
            return None
        known = value.shape is not None and value.shape.is_static() and not value.is_graph_output()
        return list(value.shape.numpy()) if known and value.shape is not None else self.analysis.shape(value)

    def rank(self, value: ir.Value | None) -> int | None:
        shape = value.shape if value is not None and value.shape is not None else self.shape(value)
        return None if shape is None else len(shape)

    def size(self, value: ir.Value | None, axis: int) -> int | None:
        shape = self.shape(value)
        return shape[axis] if shape and -len(shape) <= axis < len(shape) else None

    def is_constant(self, value: ir.Value) -> bool:
        return value.const_value is not None or self.analysis.constant(value) is not None

    def constant(self, value: ir.Value | None, most: float = math.inf) -> Array | None:
        if value is None:
            return None
        if value.const_value is not None:
            return read_tensor(value.const_value) if value.const_value.size <= most else None
        array = self.analysis.constant(value)
        return None if array is None or array.size > most else np.asarray(array)


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def operands(node: ir.Node, count: int) -> list[Any]:
    """The first inputs, with None for those that are left out."""
    return [*node.inputs, *[None] * count][:count]


def setting(node: ir.Node, name: str, default: Any = None) -> Any:
    attribute = node.attributes.get(name)
    return default if attribute is None else attribute.value


def wants(node: ir.Node, *outputs: int) -> bool:
    return any(index < len(node.outputs) and is_used(node.outputs[index]) for index in outputs)
