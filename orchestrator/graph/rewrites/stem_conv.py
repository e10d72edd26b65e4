"""Three channels leave tensor cores mostly idle.

Moving each block of stride-by-stride pixels into the channels gives a convolution of stride 1 that fills them.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from orchestrator.graph.rewrites.layers import Convolution, fixed_shape
from orchestrator.graph.rewrites.replacement import Replacement, Size
from orchestrator.graph.rewrites.rewrite import ConvRewrite
from orchestrator.graph.shapes import Shapes
from orchestrator.graph.values import inputs_of

_MOST_CHANNELS = 4
_ALIGNMENT = 16
_LEAST_TAPS = 25


class StemConv(ConvRewrite):
    """A strided Conv on a picture's few channels becomes space to depth and a Conv of stride 1."""

    name = "stem_conv"
    example = """(float[2,3,11,12] x, float[5,3,7,7] w, float[5] wb) => (float[2,5,6,6] y) {
        y = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, w, wb) }"""

    def fits(self, conv: Convolution) -> bool:
        overlaps = all(1 < stride < taps for stride, taps in zip(conv.strides, conv.kernel, strict=True))
        return conv.plain and len(conv.kernel) == 2 and conv.shape[1] <= _MOST_CHANNELS and overlaps

    def promising(self, site: ir.Node, shapes: Shapes) -> bool:
        """A 3x3 kernel would gain more zeros than it has weights."""
        return math.prod(fixed_shape(inputs_of(site)[1])[2:]) >= _LEAST_TAPS

    def replace(self, new: Replacement, conv: Convolution) -> ir.Value:
        (outputs, channels), (down, across), image = conv.shape[:2], conv.strides, conv.source
        y, x = (_Axis.of(new, conv, axis) for axis in (0, 1))
        weights = np.pad(conv.weights(), [(0, 0), (0, 0), y.zero_taps, x.zero_taps])
        weights = weights.reshape(outputs, channels, y.taps, down, x.taps, across).transpose(0, 1, 3, 5, 2, 4)
        batch, depth = new.size(image, 0), channels * down * across
        image = new.pad(image, [0] * 4, [0, 0, y.missing, x.missing])
        image = new.transpose(new.reshape(image, batch, channels, y.blocks, down, x.blocks, across), 0, 1, 3, 5, 2, 4)
        image = new.pad(new.reshape(image, batch, depth, y.blocks, x.blocks), [0] * 4, [0, -depth % _ALIGNMENT, 0, 0])
        weights = weights.reshape(outputs, depth, y.taps, x.taps)
        weights = np.pad(weights, [(0, 0), (0, -depth % _ALIGNMENT), (0, 0), (0, 0)])
        result = new.conv(image, weights, conv.bias(), pads=[y.before, x.before, y.after, x.after])
        return result if y.exact and x.exact else new.slice(result, [2, 3], [0, 0], [y.results, x.results])


@dataclass(frozen=True)
class _Axis:
    """One axis of the new convolution, which counts in blocks of one stride."""

    blocks: Size
    missing: Size
    """Pixels that the last block lacks."""
    taps: int
    zero_taps: tuple[int, int]
    before: int
    after: int
    results: Size
    exact: bool
    """False where the padding may give one result too many."""

    @classmethod
    def of(cls, new: Replacement, conv: Convolution, axis: int) -> "_Axis":
        stride, kernel, pixels = conv.strides[axis], conv.kernel[axis], new.size(conv.source, axis + 2)
        lead, padding = -conv.before[axis] % stride, conv.before[axis] + conv.after[axis]
        taps, before = -(-(kernel + lead) // stride), (conv.before[axis] + lead) // stride
        blocks = new.calc("Div", new.calc("Add", pixels, stride - 1), stride)
        results = new.calc("Div", new.calc("Add", pixels, padding - kernel + stride), stride)
        fixed = isinstance(blocks, int) and isinstance(results, int)
        surplus = (
            results - blocks
            if isinstance(blocks, int) and isinstance(results, int)
            else (padding - kernel) // stride + 1
        )
        after, missing = surplus + taps - 1 - before, new.calc("Sub", new.calc("Mul", blocks, stride), pixels)
        zeros = (lead, taps * stride - kernel - lead)
        return cls(blocks, missing, taps, zeros, before, max(after, 0), results, fixed and after >= 0)
