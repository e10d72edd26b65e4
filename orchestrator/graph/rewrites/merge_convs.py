"""Two convolutions with nothing between them are one. Where the groups are narrow, that saves a pass over memory."""

import numpy as np
import onnx_ir as ir

from orchestrator.graph.rewrites.layers import Convolution, only_reader
from orchestrator.graph.rewrites.replacement import Replacement
from orchestrator.graph.rewrites.rewrite import ConvRewrite
from orchestrator.graph.shapes import Shapes

_WIDEST_GROUP = 32


class MergeConvs(ConvRewrite):
    """A depthwise Conv and the 1x1 Conv right behind it become one Conv."""

    name = "merge_convs"
    example = """(float[2,6,5,5] x, float[6,1,3,3] w, float[6] wa, float[4,3,1,1] wm, float[4] wb)
        => (float[2,4,3,3] y) { spread = Conv<group = 6>(x, w, wa)  y = Conv<group = 2>(spread, wm, wb) }"""

    def fits(self, conv: Convolution) -> bool:
        mixes = set(conv.kernel + conv.strides) == {1} and not any(conv.before + conv.after)
        return mixes and _depthwise_before(conv) is not None

    def promising(self, site: ir.Node, shapes: Shapes) -> bool:
        return self.convolution(site).shape[1] <= _WIDEST_GROUP

    def covers(self, site: ir.Node) -> list[ir.Node]:
        return [site, *filter(None, [self.convolution(site).source.producer()])]

    def replace(self, new: Replacement, conv: Convolution) -> ir.Value:
        first = _depthwise_before(conv)
        assert first is not None
        (outputs, width), groups = conv.shape[:2], conv.groups
        mixing = conv.weights().reshape(groups, -1, width)
        weights = mixing[..., None] * first.weights().reshape(groups, 1, width, -1)
        bias = np.zeros(outputs) if (own := conv.bias()) is None else own
        if (earlier := first.bias()) is not None:
            bias = bias + (mixing @ earlier.reshape(groups, width, 1)).ravel()
        settings = {name: each.value for name, each in first.node.attributes.items()} | {"group": groups}
        return new.conv(first.source, weights.reshape(outputs, width, *first.kernel), bias, **settings)


def _depthwise_before(conv: Convolution) -> Convolution | None:
    first = Convolution.of(conv.source.producer()) if only_reader(conv.source) else None
    return first if first and first.shape[:2] == (first.groups, 1) else None
