"""A detector's head joins boxes and scores at each level, flattens and joins the levels, and cuts the two apart again.

TensorRT copies the whole table for each of these steps. Joining the boxes and the scores by themselves copies it once.
"""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.rewrites.cuts import Cut, concat_axis, cuts_of, edges_of
from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.rewrites.parts import sliced, vector, writer_for
from orchestrator.graph.rewrites.rewrite import LEAST_OPSET, Rewrite
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, constant, inputs_of, op_of, precision_of
from orchestrator.graph.writer import END, Writer

_REACH = 8
"""The most nodes on a way from the cut back to a Concat that it undoes. Each is written anew for every piece."""


class CancelSplit(Rewrite):
    """A Split or Slice that undoes a Concat reads that Concat's operands."""

    name = "cancel_split"
    example = """(float[2,3,4,4] a, float[2,2,4,4] b, float[2,3,2] c, float[2,2,2] d) => (float[2,3,18] y)
        <int64[3] flat = {2, 5, -1}, int64[2] widths = {3, 2}> {
        fine = Concat<axis = 1>(a, b)  coarse = Concat<axis = 1>(c, d)  cells = Reshape(fine, flat)
        table = Concat<axis = 2>(cells, coarse)  first, second = Split<axis = 1>(table, widths)  y = Tanh(first) }"""

    def sites(self, model: ir.Model) -> list[ir.Node]:
        return [node for node in model.graph if _is_site(node)] if opset_of(model) >= LEAST_OPSET else []

    def covers(self, site: ir.Node) -> list[ir.Node]:
        return [site, *_joins(inputs_of(site)[0], cuts_of(site)[0].axis)]

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor = Editor(model)
        # Backwards, since the nodes that are written for one site have no known sizes for a later one to go by.
        for site in reversed(sites):
            w = writer_for(editor, site)
            w.finish([_piece(w, inputs_of(site)[0], cut) for cut in cuts_of(site)])
        remove_unused(model)


def _is_site(node: ir.Node) -> bool:
    """Where the whole is needed anyway, its pieces would only be further copies."""
    cuts = cuts_of(node)
    if not cuts or not precision_of(whole := inputs_of(node)[0]) or whole.is_graph_output():
        return False
    only_cut = all(cuts_of(reader) or op_of(reader) in SHAPE_READERS for reader in whole.consumers())
    return only_cut and all(_is_joined_at(whole, cut) for cut in cuts)


def _passed_through(node: ir.Node, axis: int) -> list[ir.Value]:
    """The operands that have to be cut alike to cut the node's result. Empty if it does not carry the axis along."""
    if concat_axis(node) not in (None, axis):
        return inputs_of(node)
    if op_of(node) != "Reshape":
        return []
    source = inputs_of(node)[0]
    leading = sizes(source)[: axis + 1]
    kept = len(leading) > axis and None not in leading and leading == sizes(node.outputs[0])[: axis + 1]
    return [source] if kept else []


def _is_joined_at(value: ir.Value, cut: Cut, reach: int = _REACH) -> bool:
    """Whether the cut takes whole operands of Concats."""
    node = value.producer()
    if node is None or not reach:
        return False
    if concat_axis(node) == cut.axis:
        return cut.start < cut.end and {cut.start, cut.end} <= set(edges_of(inputs_of(node), cut.axis))
    sources = _passed_through(node, cut.axis)
    return bool(sources) and all(_is_joined_at(source, cut, reach - 1) for source in sources)


def _joins(value: ir.Value, axis: int) -> Iterator[ir.Node]:
    if (node := value.producer()) is not None:
        yield node
        for source in _passed_through(node, axis):
            yield from _joins(source, axis)


def _piece(w: Writer, value: ir.Value, cut: Cut) -> ir.Value:
    node = value.producer()
    assert node is not None
    if concat_axis(node) == cut.axis:
        edges = edges_of(inputs_of(node), cut.axis)
        taken = inputs_of(node)[edges.index(cut.start) : edges.index(cut.end)]
        return taken[0] if len(taken) == 1 else w.like(node, *taken)
    pieces = [_piece(w, source, cut) for source in _passed_through(node, cut.axis)]
    if op_of(node) == "Concat":
        return w.like(node, *pieces)
    shape, length = inputs_of(node)[1], cut.end - cut.start
    if (stated := constant(shape)) is not None:
        return w.like(node, *pieces, [*stated[: cut.axis].tolist(), length, *stated[cut.axis + 1 :].tolist()])
    before, after = sliced(w, shape, [0], [0], [cut.axis]), sliced(w, shape, [0], [cut.axis + 1], [END])
    return w.like(node, *pieces, w.Concat(before, vector(w, length), after, axis=0))
