"""A convolution whose windows do not overlap is a matrix product, for which TensorRT has far better kernels."""

import numpy as np
import onnx_ir as ir

from orchestrator.graph.rewrites.layers import Convolution
from orchestrator.graph.rewrites.replacement import Replacement
from orchestrator.graph.rewrites.rewrite import ConvRewrite

_ALIGNMENT = 8


class PatchConv(ConvRewrite):
    """A Conv whose kernel equals its stride, as in a patch embedding, becomes a MatMul."""

    name = "patch_conv"
    example = """(float[2,3,9,8] x, float[5,3,4,4] w, float[5] wb) => (float[2,5,2,2] y) {
        y = Conv<strides = [4, 4]>(x, w, wb) }"""

    def fits(self, conv: Convolution) -> bool:
        return conv.tiles and len(conv.kernel) == 2 and not conv.pointwise

    def replace(self, new: Replacement, conv: Convolution) -> ir.Value:
        (outputs, channels, tall, wide), image, weights = conv.shape, conv.source, conv.weights()
        batch, height, width = (new.size(image, axis) for axis in (0, 2, 3))
        rows, columns = new.calc("Div", height, tall), new.calc("Div", width, wide)
        whole = [new.calc("Mul", rows, tall), new.calc("Mul", columns, wide)]
        if whole != [height, width]:
            image = new.slice(image, [2, 3], [0, 0], whole)
        if channels > 4:  # TensorRT keeps such a tensor with its channels last, and a picture as it came.
            image = new.reshape(new.transpose(image, 0, 2, 3, 1), batch, rows, tall, columns, wide * channels)
            patches, weights = new.transpose(image, 0, 1, 3, 2, 4), weights.transpose(0, 2, 3, 1)
        else:
            patches = new.transpose(new.reshape(image, batch, channels, rows, tall, columns, wide), 0, 2, 4, 1, 3, 5)
        depth = channels * tall * wide
        patches = new.pad(new.reshape(patches, batch, rows, columns, depth), [0] * 4, [0, 0, 0, -depth % _ALIGNMENT])
        matrix = np.pad(weights.reshape(outputs, depth).T, [(0, -depth % _ALIGNMENT), (0, 0)])
        return new.transpose(new.linear(patches, matrix, conv.bias()), 0, 3, 1, 2)
