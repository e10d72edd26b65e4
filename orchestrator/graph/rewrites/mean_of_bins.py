"""A detector gives each side of a box as a distribution over bins, and decodes it with a Softmax and a 1x1 Conv.

The bins are transposed to be that Conv's channels, which copies them all. INT8 takes another copy to quantise them.
"""

from typing import NamedTuple

import onnx_ir as ir

from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.rewrites.layers import Convolution, only_reader
from orchestrator.graph.rewrites.rewrite import ConvRewrite
from orchestrator.graph.values import inputs_of, op_of
from orchestrator.graph.writer import Writer

_SOFTMAX_OF_ONE_AXIS_SINCE = 13


class _Bins(NamedTuple):
    logits: ir.Value
    axis: int
    nodes: list[ir.Node]
    """The Softmax and the Transposes between the logits and the Conv."""


class MeanOfBins(ConvRewrite):
    """A Conv that takes a weighted mean of a transposed Softmax becomes a Mul and a ReduceSum, with no Transpose."""

    name = "mean_of_bins"
    example = """(float[2,4,3,5] x, float[1,3,1,1] w) => (float[2,1,4,5] y) {
        bins = Transpose<perm = [0, 2, 1, 3]>(x)  shares = Softmax<axis = 1>(bins)  y = Conv(shares, w) }"""
    local = False

    def sites(self, model: ir.Model) -> list[ir.Node]:
        return super().sites(model) if opset_of(model) >= _SOFTMAX_OF_ONE_AXIS_SINCE else []

    def fits(self, conv: Convolution) -> bool:
        return conv.pointwise and conv.shape[0] == 1 and _bins_of(conv) is not None

    def covers(self, site: ir.Node) -> list[ir.Node]:
        return [site, *_known_bins(self.convolution(site)).nodes]

    def replace(self, w: Writer, conv: Convolution) -> ir.Value:
        logits, axis, _ = _known_bins(conv)
        weights = conv.weights().reshape([-1 if each == axis else 1 for each in range(len(conv.shape))])
        terms = w.Mul(w.Softmax(logits, axis=axis), w.weights(weights))
        w.main = mean = w.ReduceSum(terms, [axis], keepdims=0)
        result = w.Unsqueeze(mean, [1])
        return result if (bias := conv.bias()) is None else w.Add(result, w.weights(bias))


def _known_bins(conv: Convolution) -> _Bins:
    bins = _bins_of(conv)
    assert bins is not None
    return bins


def _bins_of(conv: Convolution) -> _Bins | None:
    """None unless one Softmax runs over the Conv's channels, and the Transposes move no other axis."""
    rank, value, nodes = len(conv.shape), conv.source, []
    axes = list(range(rank))  # For each axis of the Conv's input, that of `value`.
    has_softmax = False
    while (node := value.producer()) is not None and only_reader(value):
        if op_of(node) == "Transpose":
            order = node.attributes.get_ints("perm", range(rank)[::-1])
            axes = [order[axis] for axis in axes]
        elif op_of(node) == "Softmax" and not has_softmax and node.attributes.get_int("axis", -1) % rank == axes[1]:
            has_softmax = True
        else:
            break
        nodes.append(node)
        value = inputs_of(node)[0]
    channels = axes.pop(1)
    return _Bins(value, channels, nodes) if has_softmax and len(nodes) > 1 and axes == sorted(axes) else None
