"""A transposed convolution whose windows do not overlap is a matrix product for each pixel."""

import numpy as np
import onnx_ir as ir

from orchestrator.graph.rewrites.layers import Convolution
from orchestrator.graph.rewrites.replacement import Replacement
from orchestrator.graph.rewrites.rewrite import ConvRewrite


class PatchDeconv(ConvRewrite):
    """A ConvTranspose whose kernel equals its stride becomes a MatMul."""

    name = "patch_deconv"
    example = """(float[2,6,3,4] x, float[6,5,2,2] w, float[5] wb) => (float[2,5,6,8] y) {
        y = ConvTranspose<strides = [2, 2]>(x, w, wb) }"""
    op = "ConvTranspose"

    def fits(self, conv: Convolution) -> bool:
        given = conv.node.attributes
        resized = any(given.get_ints("output_padding", [])) or "output_shape" in given
        return conv.tiles and len(conv.kernel) == 2 and not resized

    def replace(self, new: Replacement, conv: Convolution) -> ir.Value:
        (channels, outputs, tall, wide), bias = conv.shape, conv.bias()
        batch, height, width = (new.size(conv.source, axis) for axis in (0, 2, 3))
        matrix = conv.weights().transpose(0, 2, 3, 1).reshape(channels, -1)
        pixels = new.transpose(conv.source, 0, 2, 3, 1)
        patches = new.linear(pixels, matrix, None if bias is None else np.tile(bias, tall * wide))
        rows = new.transpose(new.reshape(patches, batch, height, width, tall, wide * outputs), 0, 1, 3, 2, 4)
        image = new.reshape(rows, batch, new.calc("Mul", height, tall), new.calc("Mul", width, wide), outputs)
        return new.transpose(image, 0, 3, 1, 2)
