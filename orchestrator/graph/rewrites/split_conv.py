"""A YOLO's block cuts the result of a 1x1 Conv in two, and later joins both halves with other tensors.

TensorRT 8 lets a Conv write straight into its place in a Concat, but copies whatever a Split has made.
"""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.rewrites.cuts import Cut, concat_axis, cuts_of
from orchestrator.graph.rewrites.layers import Convolution, fixed_shape
from orchestrator.graph.rewrites.parts import convolved, writer_for
from orchestrator.graph.rewrites.rewrite import LEAST_OPSET, Rewrite
from orchestrator.graph.shapes import Shapes
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, inputs_of, op_of, rewire, scalar
from orchestrator.graph.writer import Writer

_IN_ACTIVATIONS = {"Relu", "LeakyRelu", "Elu", "Selu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"}
_IN_ACTIVATIONS |= {"Softplus", "Mish", "Erf", "Gelu", "Add", "Mul", "Div"}
_MOST_NODES = 6
"""Of an activation. A GELU that is spelled out has five."""
_CHANNELS_PER_VECTOR = 8


class _Block(NamedTuple):
    conv: Convolution
    activation: list[ir.Node]
    whole: ir.Value
    """The activation's result."""
    pieces: dict[ir.Value, Cut]


class SplitConv(Rewrite):
    """A 1x1 Conv whose result is cut into groups of channels becomes one Conv for each."""

    name = "split_conv"
    example = """(float[1,3,4,4] x, float[16,3,1,1] w, float[16] wb) => (float[1,24,4,4] y) <int64[2] halves = {8, 8}> {
        c = Conv(x, w, wb)  gate = Sigmoid(c)  whole = Mul(c, gate)  a, b = Split<axis = 1>(whole, halves)
        more = Tanh(b)  y = Concat<axis = 1>(a, b, more) }"""

    def sites(self, model: ir.Model) -> list[ir.Node]:
        return [node for node in model.graph if _block_of(node)] if opset_of(model) >= LEAST_OPSET else []

    def promising(self, site: ir.Node, shapes: Shapes) -> bool:
        pieces = _known_block(site).pieces
        joined = any(concat_axis(reader) == 1 for piece in pieces for reader in piece.consumers())
        return joined and all(cut.end % _CHANNELS_PER_VECTOR == 0 for cut in pieces.values())

    def covers(self, site: ir.Node) -> list[ir.Node]:
        block = _known_block(site)
        cutters = (node for piece in block.pieces if (node := piece.producer()))
        return [site, *block.activation, *dict.fromkeys(cutters)]

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor = Editor(model)
        for site in sites:
            block = _known_block(site)
            w = writer_for(editor, site, block.whole.producer())
            cuts = sorted(set(block.pieces.values()))
            parts = {cut: _part(w, block, cut, number) for number, cut in enumerate(cuts)}
            w.replace_with(w.Concat(*parts.values(), axis=1))  # For the nodes that read its shape.
            for piece, cut in block.pieces.items():
                parts[cut].shape = piece.shape
                rewire(piece, parts[cut])
        remove_unused(model)


def _part(w: Writer, block: _Block, cut: Cut, number: int) -> ir.Value:
    """A dilation changes nothing in a 1x1 Conv. It keeps TensorRT from merging Convs of one input into one again."""
    conv, channels = block.conv, slice(cut.start, cut.end)
    bias = None if (biases := conv.bias()) is None else biases[channels]
    made = convolved(w, conv.source, conv.weights()[channels], bias, dilations=[number + 1] * len(conv.kernel))
    anew = {conv.node.outputs[0]: made}
    for node in block.activation:
        anew[node.outputs[0]] = made = w.like(node, *(value and anew.get(value, value) for value in node.inputs))
    return made


def _known_block(site: ir.Node) -> _Block:
    block = _block_of(site)
    assert block is not None
    return block


def _block_of(node: ir.Node) -> _Block | None:
    """None unless nothing but the pieces is read, and these share out all channels."""
    conv = Convolution.of(node)
    if conv is None or not conv.pointwise:
        return None
    activation, tensors = list[ir.Node](), [node.outputs[0]]
    while True:
        readers = [reader for value in tensors for reader in value.consumers() if reader not in activation]
        step = next((reader for reader in readers if _continues(reader, tensors)), None)
        if step is None or len(activation) == _MOST_NODES:
            break
        activation.append(step)
        tensors.append(step.outputs[0])

    whole, pieces = tensors[-1], dict[ir.Value, Cut]()
    for reader in readers:
        cuts, reads_whole = cuts_of(reader), reader.graph is node.graph and reader.inputs[0] is whole
        if not reads_whole or not (cuts or op_of(reader) in SHAPE_READERS):
            return None
        pieces.update(zip(reader.outputs, cuts, strict=False))
    has_outputs = any(value.is_graph_output() for value in (*tensors, *pieces))
    if has_outputs or not _shares_out(set(pieces.values()), conv.shape[0]):
        return None
    return _Block(conv, activation, whole, pieces)


def _continues(node: ir.Node, tensors: Sequence[ir.Value]) -> bool:
    """Whether it treats each element of these tensors by itself, and all channels alike."""
    others = [value for value in inputs_of(node) if value not in tensors]
    known = all(scalar(value) is not None and len(fixed_shape(value)) <= 1 for value in others)
    return known and op_of(node) in _IN_ACTIVATIONS and node.graph is tensors[0].graph


def _shares_out(cuts: set[Cut], channels: int) -> bool:
    starts, ends = sorted(cut.start for cut in cuts), sorted(cut.end for cut in cuts)
    along_channels = all(cut.axis == 1 and cut.start < cut.end for cut in cuts)
    return len(cuts) > 1 and along_channels and [*starts, channels] == [0, *ends]
