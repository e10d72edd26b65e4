"""A YOLO's block joins a tensor `x` with the residual sum `x + f`, and convolves the two.

A Conv is linear, so it can read `x` and `f` with other weights for `x`. That spares the kernel of the sum, and lets
TensorRT 8 fuse the activation of `f` and write both straight into the Concat. Where infinities meet, the result is
not finite either way, but one form may give NaN and the other an infinity.
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.rewrites.cuts import concat_axis, edges_of
from orchestrator.graph.rewrites.layers import Convolution, fits_type, only_reader, sizes
from orchestrator.graph.rewrites.parts import convolved
from orchestrator.graph.rewrites.rewrite import ConvRewrite
from orchestrator.graph.values import inputs_of, op_of
from orchestrator.graph.writer import Writer


class FoldResidual(ConvRewrite):
    """A Conv that reads both `x` and `x + f` from a Concat reads `x` and `f`."""

    name = "fold_residual"
    example = """(float[1,3,4,4] x, float[4,6,1,1] w, float[4] wb) => (float[1,4,4,4] y) {
        f = Tanh(x)  sum = Add(x, f)  both = Concat<axis = 1>(x, sum)  y = Conv(both, w, wb) }"""
    local = False

    def fits(self, conv: Convolution) -> bool:
        return conv.groups == 1 and bool(_sums(_joined(conv))) and fits_type(_folded(conv)[1], conv.source)

    def covers(self, site: ir.Node) -> list[ir.Node]:
        conv = self.convolution(site)
        joined = _joined(conv)
        unread = [joined[index] for index in _sums(joined) if only_reader(joined[index])]
        return [site, *(node for value in (conv.source, *unread) if (node := value.producer()))]

    def replace(self, w: Writer, conv: Convolution) -> ir.Value:
        operands, weights = _folded(conv)
        return convolved(w, w.Concat(*operands, axis=1), weights, conv.bias(), **_stated(conv))


def _joined(conv: Convolution) -> list[ir.Value]:
    """The operands of the Concat of channels that only this Conv reads, if their numbers of channels are fixed."""
    concat = conv.source.producer()
    if concat is None or concat_axis(concat) != 1 or not only_reader(conv.source):
        return []
    return inputs_of(concat) if edges_of(inputs_of(concat), 1) else []


def _sums(joined: list[ir.Value]) -> dict[int, tuple[int, ir.Value]]:
    """By the place of each sum `x + f`, the earlier place of its `x`, and its `f`."""
    found = {}
    for index, value in enumerate(joined):
        if (add := value.producer()) is None or op_of(add) != "Add":
            continue
        for skip, branch in (inputs_of(add), inputs_of(add)[::-1]):
            if skip in joined[:index] and _is_as_large(branch, value) and sizes(skip)[1] == sizes(value)[1]:
                found[index] = joined.index(skip), branch
    return found


def _is_as_large(branch: ir.Value, total: ir.Value) -> bool:
    return None not in sizes(branch) and sizes(branch) == sizes(total)


def _folded(conv: Convolution) -> tuple[list[ir.Value], NDArray[np.float64]]:
    """The Concat's new operands, and the weights for them."""
    operands = _joined(conv)
    weights = np.split(conv.weights().astype(np.float64), edges_of(operands, 1)[1:-1], axis=1)
    for index, (skip, branch) in reversed(_sums(operands).items()):  # A sum's `x` may be an earlier sum.
        weights[skip] += weights[index]
        operands[index] = branch
    return operands, np.concatenate(weights, axis=1)


def _stated(conv: Convolution) -> dict[str, list[int]]:
    return {"strides": list(conv.strides), "dilations": list(conv.dilations), "pads": [*conv.before, *conv.after]}
