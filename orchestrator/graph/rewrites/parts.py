"""The layers and the arithmetic on sizes that several rewrites write, for fixed and for dynamic shapes alike.

A size here is a Python number where the graph fixes it, so that a rewrite can compute with it. Otherwise it is a vector
of one element.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.values import Editor
from orchestrator.graph.writer import END, Size, Writer

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
}


def writer_for(editor: Editor, node: ir.Node, last: ir.Node | None = None) -> Writer:
    """For the nodes that take the place of `node`, or of the chain from it to `last`. They are named `node/part/Op`."""
    return Writer.replacing(editor, node, site=last, suffix="/part")


def size_of(w: Writer, value: ir.Value, axis: int) -> Size:
    if value.shape is not None and isinstance(size := value.shape[axis], int):
        return size
    return w.Gather(w.Shape(value), [axis])


def calc(w: Writer, op: str, first: Size, second: Size) -> Size:
    """Add, Sub, Mul or Div, of sizes that are not negative."""
    if isinstance(first, int) and isinstance(second, int):
        return _ARITHMETIC[op](first, second)
    return w.emit(op, [vector(w, first), vector(w, second)], {})[0]


def vector(w: Writer, *sizes: Size) -> ir.Value:
    """These sizes as one INT64 tensor."""
    if not any(isinstance(size, ir.Value) for size in sizes):
        return w.value(sizes)
    pieces = [size if isinstance(size, ir.Value) else w.value([size]) for size in sizes]
    return pieces[0] if len(pieces) == 1 else w.Concat(*pieces, axis=0)


def reshaped(w: Writer, value: ir.Value, *sizes: Size) -> ir.Value:
    return w.Reshape(value, vector(w, *sizes))


def padded(w: Writer, value: ir.Value, before: Sequence[Size], after: Sequence[Size]) -> ir.Value:
    """With zeros. It adds no node where there is nothing to pad."""
    if all(amount == 0 for amount in (*before, *after)):
        return value
    return w.Pad(value, vector(w, *before, *after))


def filled_like(w: Writer, value: ir.Value, axis: int, length: int, fill: ir.Value | NDArray[Any]) -> ir.Value:
    """One number in the shape of `value`, but with this length along an axis that is counted from the end."""
    if value.shape is not None and value.shape.is_static():
        extent = list(value.shape.numpy())
        extent[axis] = length
        return w.Expand(fill, extent)
    shape = w.Shape(value)
    behind = [sliced(w, shape, [0], [axis + 1], [END])] if axis < -1 else []
    return w.Expand(fill, w.Concat(sliced(w, shape, [0], [0], [axis]), vector(w, length), *behind, axis=0))


def sliced(
    w: Writer, value: ir.Value, axes: Sequence[int], starts: Sequence[Size], ends: Sequence[Size], *steps: int
) -> ir.Value:
    return w.Slice(value, vector(w, *starts), vector(w, *ends), list(axes), steps or None)


def matmul(w: Writer, value: ir.Value, matrix: NDArray[Any], bias: NDArray[Any] | None = None) -> ir.Value:
    """A linear layer. Its MatMul takes the replaced node's name."""
    w.main = product = w.MatMul(value, w.weights(matrix))
    return product if bias is None else w.Add(product, w.weights(bias))


def convolved(
    w: Writer, value: ir.Value, weights: NDArray[Any], bias: NDArray[Any] | None, **attributes: Any
) -> ir.Value:
    """A Conv, which takes the replaced node's name."""
    w.main = result = w.Conv(value, w.weights(weights), None if bias is None else w.weights(bias), **attributes)
    return result
