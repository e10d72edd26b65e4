"""The sum of two convolutions is one convolution, which spares a kernel and a wide tensor between the two.

ResNet's projected shortcut is such a sum, and so is a RepVGG block that was exported as it was trained.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.rewrites.layers import Convolution, fits_type, only_reader, sizes
from orchestrator.graph.rewrites.parts import convolved, sliced
from orchestrator.graph.rewrites.rewrite import ConvRewrite
from orchestrator.graph.values import inputs_of, op_of
from orchestrator.graph.writer import END, Writer


class _SummedConvs(ConvRewrite):
    """The site is the Conv that stays. The other one and the Add go."""

    local = False

    @abstractmethod
    def takes_in(self, conv: Convolution, other: Convolution) -> bool: ...

    def fits(self, conv: Convolution) -> bool:
        other = _other_term(conv)
        if other is None or not self.takes_in(conv, other) or not fits_type(_bias(conv, other), conv.source):
            return False
        is_first = inputs_of(_sum(conv))[0] is conv.node.outputs[0]
        return is_first or not self.takes_in(other, conv)

    def covers(self, site: ir.Node) -> list[ir.Node]:
        conv, other = self._pair(site)
        return [site, other.node, _sum(conv)]

    def result(self, site: ir.Node) -> ir.Value:
        return _sum(self.convolution(site)).outputs[0]

    def _pair(self, site: ir.Node) -> tuple[Convolution, Convolution]:
        other = _other_term(conv := self.convolution(site))
        assert other is not None
        return conv, other


class OverlayConvs(_SummedConvs):
    """Two Convs of one tensor whose results are added become one, with the sum of their kernels."""

    name = "overlay_convs"
    example = """(float[1,3,5,5] x, float[4,3,3,3] w, float[4,3,1,1] wc, float[4] wb) => (float[1,4,5,5] y) {
        wide = Conv<pads = [1, 1, 1, 1]>(x, w, wb)  centre = Conv(x, wc)  y = Add(wide, centre) }"""

    def takes_in(self, conv: Convolution, other: Convolution) -> bool:
        """Where infinities meet, the result is not finite either way, but one form may give NaN and the other not."""
        alike = other.source is conv.source and (other.strides, other.groups) == (conv.strides, conv.groups)
        if not alike or set(conv.dilations + other.dilations) != {1}:
            return False
        margins = _margins(conv, other)
        covering = [size + before + after for size, (before, after) in zip(other.kernel, margins, strict=True)]
        if tuple(covering) != conv.kernel or min(map(min, margins)) < 0:
            return False
        return fits_type(_overlaid(conv, other), conv.source)

    def replace(self, w: Writer, conv: Convolution) -> ir.Value:
        _, other = self._pair(conv.node)
        attributes = {name: each.value for name, each in conv.node.attributes.items()}
        return convolved(w, conv.source, _overlaid(conv, other), _bias(conv, other), **attributes)


class JoinConvs(_SummedConvs):
    """Two 1x1 Convs whose results are added become one that reads a Concat of their inputs."""

    name = "join_convs"
    example = """(float[1,3,4,4] a, float[1,2,8,8] b, float[4,3,1,1] w, float[4,2,1,1] wc, float[4] wb)
        => (float[1,4,4,4] y) { main = Conv(a, w, wb)  shortcut = Conv<strides = [2, 2]>(b, wc)
        y = Add(main, shortcut) }"""

    def takes_in(self, conv: Convolution, other: Convolution) -> bool:
        results = [sizes(each.node.outputs[0]) for each in (conv, other)]
        is_broadcast = not results[0] or None in results[0] or results[0] != results[1]
        picks_pixels = other.plain and set(other.kernel) == {1} and not any(other.before + other.after)
        return conv.pointwise and picks_pixels and other.source is not conv.source and not is_broadcast

    def replace(self, w: Writer, conv: Convolution) -> ir.Value:
        _, other = self._pair(conv.node)
        picked, rank = other.source, len(other.kernel)
        if not other.pointwise:
            picked = sliced(w, picked, range(2, 2 + rank), [0] * rank, [END] * rank, *other.strides)
        weights = np.concatenate([conv.weights(), other.weights()], axis=1)
        return convolved(w, w.Concat(conv.source, picked, axis=1), weights, _bias(conv, other))


def _sum(conv: Convolution) -> ir.Node:
    [add] = conv.node.outputs[0].consumers()
    return add


def _other_term(conv: Convolution) -> Convolution | None:
    """The Conv of as many channels that this one is added to, if nothing else reads either."""
    add = only_reader(conv.node.outputs[0])
    if add is None or op_of(add) != "Add":
        return None
    [term] = (value for value in inputs_of(add) if value is not conv.node.outputs[0])
    other = Convolution.of(term.producer())
    if other is None or not only_reader(term) or not other.is_finite():
        return None
    return other if (other.shape[0], len(other.shape)) == (conv.shape[0], len(conv.shape)) else None


def _margins(conv: Convolution, other: Convolution) -> list[tuple[int, int]]:
    """On each axis, how far the first one's window reaches beyond the other's, in front and behind."""
    ends = zip(conv.before, other.before, conv.after, other.after, strict=True)
    return [(before - others_before, after - others_after) for before, others_before, after, others_after in ends]


def _overlaid(conv: Convolution, other: Convolution) -> NDArray[Any]:
    weights: NDArray[Any] = np.pad(other.weights().astype(np.float64), [(0, 0), (0, 0), *_margins(conv, other)])
    weights += conv.weights()
    return weights


def _bias(conv: Convolution, other: Convolution) -> NDArray[Any]:
    biases = [bias for bias in (conv.bias(), other.bias()) if bias is not None]
    return sum(biases, np.zeros(conv.shape[0]))
