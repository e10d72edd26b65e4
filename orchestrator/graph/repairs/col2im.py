"""Folds patches back into an image with a transposed convolution."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from orchestrator.graph.repairs.repair import Repair, Results, cannot
from orchestrator.graph.repairs.writer import Writer
from orchestrator.graph.support.view import setting
from orchestrator.graph.values import inputs_of


class SpellCol2Im(Repair):
    """It becomes a transposed convolution that puts each value of a patch in its place."""

    name = "spell_col2im"
    ops = "Col2Im"

    def write(self, w: Writer, node: ir.Node) -> Results:
        x, image, block = inputs_of(node)
        kernel = w.constant(block, "block shape").tolist()
        rank, area = len(kernel), math.prod(kernel)
        if rank > 3 or x.dtype is None or not x.dtype.is_floating_point():
            cannot("it has more than three axes in space, or no floats")
        strides, dilations = setting(node, "strides", [1] * rank), setting(node, "dilations", [1] * rank)
        pads, sizes = setting(node, "pads", [0] * 2 * rank), [w.Gather(image, axis) for axis in range(rank)]
        counts = [
            w.Add(w.Div(w.Add(sizes[i], pads[i] + pads[rank + i] - dilations[i] * (kernel[i] - 1) - 1), strides[i]), 1)
            for i in range(rank)
        ]
        # The kernel holds the dilation itself: TensorRT takes no stride together with one.
        weights = np.zeros(
            [area, 1, *(d * (k - 1) + 1 for d, k in zip(dilations, kernel, strict=True))], x.dtype.numpy()
        )
        taps: Any = (..., *(slice(None, None, d) for d in dilations))
        weights[taps] = np.eye(area).reshape(area, 1, *kernel)
        y = w.main = w.ConvTranspose(w.shaped(x, [-1, area, *counts]), weights, strides=list(strides))
        y = w.Pad(y, [*[0] * (rank + 4), *(stride - 1 for stride in strides)])  # what no patch reaches
        y = w.Slice(
            y, list(pads[:rank]), [w.Add(s, pad) for s, pad in zip(sizes, pads, strict=False)], list(range(2, rank + 2))
        )
        return w.shaped(y, [w.size(x, 0), w.Div(w.size(x, 1), area), *sizes])
