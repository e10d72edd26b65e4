"""TensorRT 8.5 compiles a transformer as one fused region, but that compiler takes neither a Pad nor a Clip.

A Clip cuts the region in two. Pads can leave whole blocks outside any region, at nearly twice the time.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from orchestrator.graph.blocks.attention import match_attention
from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.rewrites.parts import filled_like
from orchestrator.graph.rewrites.rewrite import NodeRewrite
from orchestrator.graph.values import constant, inputs_of, op_of, precision_of, scalar
from orchestrator.graph.writer import Writer

_OUTSIDE_REGIONS = frozenset(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
"""TensorRT merges a Pad or a Clip beside these into their own kernels."""


class WholeRegions(NodeRewrite):
    """A Pad becomes a Concat, and a Clip a Max and a Min, which TensorRT 8 can keep in a fused region."""

    name = "whole_regions"
    example = """(float[2,3,4] x) => (float[2,6,4] y)
        <int64[6] pads = {0, 1, 0, 0, 2, 0}, float least = {-0.5}, float most = {1}> {
        longer = Pad(x, pads)  y = Clip(longer, least, most) }"""
    whole_graph = True

    def accepts(self, node: ir.Node) -> bool:
        if op_of(node) not in ("Pad", "Clip") or not precision_of(node.outputs[0]):
            return False
        if any(op_of(other) in _OUTSIDE_REGIONS for other in (*node.predecessors(), *node.successors())):
            return False
        return _has_both_bounds(node) if op_of(node) == "Clip" else bool(_margins(node))

    def worth_a_build(self, sites: Sequence[ir.Node]) -> bool:
        """Only a model with attention is likely to have a region."""
        return bool(sites) and any(map(match_attention, sites[0].graph or ()))

    def write(self, w: Writer, node: ir.Node) -> ir.Value:
        result = inputs_of(node)[0]
        if op_of(node) == "Clip":
            _, least, most = inputs_of(node)
            return w.Min(w.Max(result, least), most)
        fill = next(iter(node.inputs[2:]), None) or w.weights(0.0)
        for axis, (before, after) in _margins(node).items():
            front = [filled_like(w, result, axis, before, fill)] if before else []
            back = [filled_like(w, result, axis, after, fill)] if after else []
            result = w.Concat(*front, result, *back, axis=axis)
        return result


def _has_both_bounds(clip: ir.Node) -> bool:
    """Whether both are known numbers. A Clip ignores a bound of NaN, which Max and Min would pass on.

    A Clip that lacks a bound has the type's greatest number for one, which a lower type could not hold.
    """
    bounds = [scalar(value) for value in clip.inputs[1:]]
    return len(bounds) == 2 and all(bound is not None and not math.isnan(bound) for bound in bounds)


def _margins(pad: ir.Node) -> dict[int, tuple[int, int]]:
    """What it adds before and after each axis, counted from the end. Empty unless it only adds a constant."""
    rank, amounts = len(sizes(pad.outputs[0])), constant(pad.inputs[1])
    axes = constant(pad.inputs[3]) if any(pad.inputs[3:]) else np.arange(rank)
    if not rank or amounts is None or axes is None or (amounts < 0).any():
        return {}
    if pad.attributes.get_string("mode", "constant") != "constant":
        return {}
    ends = zip(axes.tolist(), *amounts.reshape(2, -1).tolist(), strict=True)
    return {axis % rank - rank: (before, after) for axis, before, after in ends if before or after}
