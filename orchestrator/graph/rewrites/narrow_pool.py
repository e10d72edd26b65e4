"""Pooling kernels pad the channels to 8, which wastes most of their work on a correlation volume's one."""

import math

import numpy as np
import onnx_ir as ir

from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.rewrites.replacement import Replacement
from orchestrator.graph.rewrites.rewrite import NodeRewrite
from orchestrator.graph.shapes import Shapes
from orchestrator.graph.values import inputs_of, name_of, op_of, precision_of

_MOST_CHANNELS = 4
_MOST_TAPS = 16


class NarrowPool(NodeRewrite):
    """An AveragePool or MaxPool of at most 4 channels, whose windows lie side by side, becomes strided slices."""

    name = "narrow_pool"
    example = """(float[5,1,7,8] x) => (float[5,1,3,4] y) {
        y = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x) }"""
    local = True

    def accepts(self, node: ir.Node) -> bool:
        if op_of(node) not in ("AveragePool", "MaxPool") or len(node.outputs) > 1 or not precision_of(node.outputs[0]):
            return False
        given, kernel = node.attributes, list(node.attributes.get_ints("kernel_shape", []))
        padded = any(given.get_ints("pads", [])) or given.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID")
        uneven = given.get_int("ceil_mode", 0) or set(given.get_ints("dilations", [1])) != {1}
        tiles = list(given.get_ints("strides", [])) == kernel and not (padded or uneven)
        extents = zip(sizes(inputs_of(node)[0])[2:], kernel, strict=False)
        overhangs = any(isinstance(size, int) and size < taps for size, taps in extents)  # ONNX Runtime takes that.
        return tiles and not overhangs and 1 < math.prod(kernel) <= _MOST_TAPS

    def promising(self, site: ir.Node, shapes: Shapes) -> bool:
        shape = shapes.get(name_of(site.outputs[0]))
        return shape is not None and shape[1] <= _MOST_CHANNELS

    def write(self, new: Replacement, node: ir.Node) -> ir.Value:
        source, kernel = inputs_of(node)[0], tuple(node.attributes.get_ints("kernel_shape", []))
        axes, averages = range(2, 2 + len(kernel)), op_of(node) == "AveragePool"
        ends = [
            new.calc("Mul", new.calc("Div", new.size(source, axis), k), k) for axis, k in zip(axes, kernel, strict=True)
        ]
        parts = [new.slice(source, axes, tap, ends, *kernel) for tap in np.ndindex(kernel)]
        if averages:  # before the sum, which could otherwise overflow
            share = new.floats(1 / len(parts))
            parts = [new.op("Mul", part, share) for part in parts]
        while len(parts) > 1:
            parts = [*parts[2:], new.op("Add" if averages else "Max", *parts[:2])]
        return parts[0]
