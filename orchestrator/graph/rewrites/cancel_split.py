"""A detector's head joins boxes and scores at each level, flattens and joins the levels, and cuts the two apart again.

TensorRT copies the whole table for each of these steps. Joining the boxes and the scores by themselves copies it once.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.rewrites.parts import sliced, vector, writer_for
from orchestrator.graph.rewrites.rewrite import LEAST_OPSET, Rewrite
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, constant, inputs_of, op_of, precision_of
from orchestrator.graph.writer import END, Writer

_REACH = 8
"""The most nodes on a way from the cut back to a Concat that it undoes. Each is written anew for every piece."""


class _Cut(NamedTuple):
    """A stretch of one axis."""

    axis: int
    start: int
    end: int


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
        return [site, *_joins(inputs_of(site)[0], _cuts(site)[0].axis)]

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor = Editor(model)
        # Backwards, since the nodes that are written for one site have no known sizes for a later one to go by.
        for site in reversed(sites):
            w = writer_for(editor, site)
            w.finish([_piece(w, inputs_of(site)[0], cut) for cut in _cuts(site)])
        remove_unused(model)


def _is_site(node: ir.Node) -> bool:
    """Where the whole is needed anyway, its pieces would only be further copies."""
    cuts = _cuts(node)
    if not cuts or not precision_of(whole := inputs_of(node)[0]) or whole.is_graph_output():
        return False
    only_cut = all(_cuts(reader) or op_of(reader) in SHAPE_READERS for reader in whole.consumers())
    return only_cut and all(_is_joined_at(whole, cut) for cut in cuts)


def _cuts(node: ir.Node) -> list[_Cut]:
    """For each result of a Split, or for that of a plain Slice along one axis of fixed size. Otherwise empty."""
    shape = sizes(inputs_of(node)[0]) if op_of(node) in ("Split", "Slice") else []
    if not shape:
        return []
    if op_of(node) == "Split":
        axis = node.attributes.get_int("axis", 0) % len(shape)
        return [_Cut(axis, *ends) for ends in pairwise(_edges(node.outputs, axis))]
    given = [constant(value) for value in node.inputs[1:]]
    numbers = [int(each.item()) for each in given if each is not None and each.size == 1]
    if len(numbers) != len(given) or len(numbers) < 3 or numbers[3:] not in ([], [1]):
        return []
    start, end, axis = numbers[:3]
    length = shape[axis]
    return [_Cut(axis % len(shape), *slice(start, end).indices(length)[:2])] if isinstance(length, int) else []


def _edges(parts: Sequence[ir.Value], axis: int) -> list[int]:
    """Where tensors that lie side by side begin, and where the last ends. Empty unless all lengths are fixed."""
    lengths = [length for part in parts for length in sizes(part)[axis : axis + 1] if isinstance(length, int)]
    return list(accumulate(lengths, initial=0)) if len(lengths) == len(parts) else []


def _concat_axis(node: ir.Node) -> int | None:
    rank = len(sizes(node.outputs[0]))
    return node.attributes.get_int("axis", 0) % rank if op_of(node) == "Concat" and rank else None


def _passed_through(node: ir.Node, axis: int) -> list[ir.Value]:
    """The operands that have to be cut alike to cut the node's result. Empty if it does not carry the axis along."""
    if _concat_axis(node) not in (None, axis):
        return inputs_of(node)
    if op_of(node) != "Reshape":
        return []
    source = inputs_of(node)[0]
    leading = sizes(source)[: axis + 1]
    kept = len(leading) > axis and None not in leading and leading == sizes(node.outputs[0])[: axis + 1]
    return [source] if kept else []


def _is_joined_at(value: ir.Value, cut: _Cut, reach: int = _REACH) -> bool:
    """Whether the cut takes whole operands of Concats."""
    node = value.producer()
    if node is None or not reach:
        return False
    if _concat_axis(node) == cut.axis:
        return cut.start < cut.end and {cut.start, cut.end} <= set(_edges(inputs_of(node), cut.axis))
    sources = _passed_through(node, cut.axis)
    return bool(sources) and all(_is_joined_at(source, cut, reach - 1) for source in sources)


def _joins(value: ir.Value, axis: int) -> Iterator[ir.Node]:
    if (node := value.producer()) is not None:
        yield node
        for source in _passed_through(node, axis):
            yield from _joins(source, axis)


def _piece(w: Writer, value: ir.Value, cut: _Cut) -> ir.Value:
    node = value.producer()
    assert node is not None
    if _concat_axis(node) == cut.axis:
        edges = _edges(inputs_of(node), cut.axis)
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
