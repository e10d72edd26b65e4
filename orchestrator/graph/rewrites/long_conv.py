"""A grouped convolution of many taps, as in a speech model's position embedding, has no fast kernel.

Gathering its windows makes it a batched matrix product. Each gathered row serves several positions, through shifted
copies of the weights, since gathering a window for every position would cost more than the product.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.rewrites.layers import Convolution, fixed_shape
from orchestrator.graph.rewrites.replacement import Replacement, Size
from orchestrator.graph.rewrites.rewrite import ConvRewrite
from orchestrator.graph.shapes import Shapes
from orchestrator.graph.values import inputs_of

_LEAST_TAPS = 16
_LEAST_WIDTH = 8
_POSITIONS = 4


class LongConv(ConvRewrite):
    """A grouped one-dimensional Conv of 16 or more taps becomes a Gather and a MatMul."""

    name = "long_conv"
    example = """(float[2,16,21] x, float[16,8,16] w, float[16] wb) => (float[2,16,22] y) {
        y = Conv<group = 2, pads = [8, 8]>(x, w, wb) }"""

    def fits(self, conv: Convolution) -> bool:
        return conv.strides == conv.dilations == (1,) and conv.groups > 1 and conv.kernel[0] >= _LEAST_TAPS

    def promising(self, site: ir.Node, shapes: Shapes) -> bool:
        """A depthwise one would be all gathering."""
        return fixed_shape(inputs_of(site)[1])[1] >= _LEAST_WIDTH

    def replace(self, new: Replacement, conv: Convolution) -> ir.Value:
        (outputs, channels, taps), groups, bias = conv.shape, conv.groups, conv.bias()
        batch, length = new.size(conv.source, 0), new.size(conv.source, 2)
        results = new.calc("Add", length, conv.before[0] + conv.after[0] - taps + 1)
        rows = new.calc("Div", new.calc("Add", results, _POSITIONS - 1), _POSITIONS)
        reach = -(-(taps + _POSITIONS - 1) // _POSITIONS)  # in blocks of `_POSITIONS`
        blocks = new.calc("Add", rows, reach - 1)
        total = new.calc("Mul", blocks, _POSITIONS)
        signal = new.pad(
            conv.source, [0, 0, conv.before[0]], [0, 0, new.calc("Sub", total, new.calc("Add", length, conv.before[0]))]
        )
        signal = new.transpose(new.reshape(signal, batch, groups, channels, total), 0, 1, 3, 2)
        signal = new.reshape(signal, batch, groups, blocks, _POSITIONS * channels)
        windows = new.op("Gather", signal, _windows(new, rows, reach), axis=2)
        windows = new.reshape(windows, batch, groups, rows, reach * _POSITIONS * channels)
        biases = None if bias is None else np.tile(bias.reshape(groups, 1, -1), _POSITIONS)
        product = new.linear(windows, _shifted(conv, reach * _POSITIONS), biases)
        product = new.reshape(product, batch, groups, new.calc("Mul", rows, _POSITIONS), outputs // groups)
        return new.reshape(new.transpose(new.slice(product, [2], [0], [results]), 0, 1, 3, 2), batch, outputs, results)


def _windows(new: Replacement, rows: Size, reach: int) -> ir.Value:
    if isinstance(rows, int):
        return new.indices(np.arange(rows)[:, None] + np.arange(reach))
    starts = new.op("Range", new.indices(0), new.reshape(rows), new.indices(1))
    return new.op("Add", new.reshape(starts, -1, 1), new.indices(np.arange(reach)))


def _shifted(conv: Convolution, span: int) -> NDArray[Any]:
    """As `[group, tap and channel, position and output]`."""
    (outputs, channels, taps), groups = conv.shape, conv.groups
    weights = conv.weights().reshape(groups, outputs // groups, channels, taps).transpose(0, 3, 2, 1)
    matrix = np.zeros((groups, span, channels, _POSITIONS, outputs // groups), np.float32)
    for position in range(_POSITIONS):
        matrix[:, position : position + taps, :, position] = weights
    return matrix.reshape(groups, span * channels, -1)
