"""A bias on queries, keys or values makes TensorRT copy all three between their product and the attention kernel.

Behind a LayerNorm the bias can live in the matrix. The norm's result `z` has mean 0, so `z + c` has mean `c` whatever
the input, and that constant direction can carry any bias. With the norm's own scale `g` and shift `s`:

    (z * g + s) @ W + b  =  (z + c) @ (M - mean of M's rows + (s @ W + b) / (c * width)),  where M = g[:, None] * W
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.ops import MOVERS
from orchestrator.graph.precision.fuse_layernorm import Fusion, find_fusions
from orchestrator.graph.rewrites.layers import Linear, all_finite, contents, fixed_shape, scaling, sizes
from orchestrator.graph.rewrites.lean_attention import attention_from
from orchestrator.graph.rewrites.parts import matmul, sliced, vector, writer_for
from orchestrator.graph.rewrites.rewrite import Rewrite
from orchestrator.graph.rewrites.stacked_heads import stacked_heads
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, behind, constant, inputs_of, op_of, precision_of

_OFFSET = 0.5
"""`c`. A larger one rounds `z` more coarsely, and a smaller one lets the bias swamp the weights."""
_REACH = 12
_NORM = "trt-recipe.norm"
"""In a site's `meta`, for the steps after `sites`: the norm that ends in it."""
_ROW_MOVERS = {"Reshape", "Transpose", "Slice", "Concat", "Pad", "Identity"}


class BiasFreeQkv(Rewrite):
    """The biases of attention's projections go into their matrices, by way of the LayerNorm before them."""

    name = "bias_free_qkv"
    example = """(float[2,5,8] x, float[8] wg, float[8] ws, float[8,24] w, float[24] wb) => (float[2,2,5,4] y)
        <int64[5] heads = {2, 5, 3, 2, 4}, int64 first = {0}, int64 second = {1}, int64 third = {2}> {
        normal = LayerNormalization(x, wg, ws)  product = MatMul(normal, w)  all = Add(product, wb)
        split = Reshape(all, heads)  stack = Transpose<perm = [2, 0, 3, 1, 4]>(split)
        q = Gather(stack, first)  k = Gather(stack, second)  v = Gather(stack, third)
        keys = Transpose<perm = [0, 1, 3, 2]>(k)  scores = MatMul(q, keys)
        shares = Softmax<axis = -1>(scores)  y = MatMul(shares, v) }"""

    def sites(self, model: ir.Model) -> list[ir.Node]:
        spelled = {fusion.nodes[-1]: fusion for fusion in find_fusions(model) if len(fusion.shape) == 1}
        for node in model.graph:
            node.meta[_NORM] = spelled.get(node) or _single_norm(node)
        norms = (node for node in model.graph if node.meta[_NORM] and node.outputs[0].const_value is None)
        return [node for node in norms if any(each.bias for each in _projections(node)) and _is_finite(node)]

    def covers(self, site: ir.Node) -> list[ir.Node]:
        return [*site.meta[_NORM].nodes, *(node for linear in _projections(site) for node in linear.nodes)]

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor = Editor(model)
        for norm in reversed(sites):  # A norm's source may be what an earlier site replaces.
            found: Fusion = norm.meta[_NORM]
            gain, shift = (
                np.full(found.shape, neutral, np.float32) if value is None else contents(value).ravel()
                for value, neutral in ((found.scale, 1), (found.shift, 0))
            )
            w, settings = writer_for(editor, norm), {"axis": -1, "epsilon": found.epsilon}
            if op_of(norm) == "LayerNormalization":
                settings = {name: each.value for name, each in norm.attributes.items()}
            parameters = (w.weights(np.full(found.shape, number)) for number in (1, _OFFSET))
            w.main = offset = w.LayerNormalization(found.source, *parameters, **settings)
            offset.shape = norm.outputs[0].shape
            copies = {norm.outputs[0]: offset}
            for linear in _projections(norm):
                matrix, bias = linear.parameters()
                scaled = gain[:, None] * matrix
                carrying = scaled - scaled.mean(axis=0) + (shift @ matrix + bias) / (_OFFSET * len(matrix))
                _project(editor, linear, _moved_alike(editor, inputs_of(linear.nodes[0])[0], copies), carrying)
            # For its other readers, such as a residual addition, which takes these two into its kernel.
            w.replace_with(w.Add(w.Mul(offset, w.weights(gain)), w.weights(shift - _OFFSET * gain)))
        remove_unused(model)


def _is_finite(norm: ir.Node) -> bool:
    """The new matrices mix all of these numbers, so one infinity would spoil whole columns."""
    constants = [norm.meta[_NORM].scale, norm.meta[_NORM].shift]
    for linear in _projections(norm):
        constants += [linear.nodes[0].inputs[1], linear.bias]
    return all_finite(*constants)


def _single_norm(node: ir.Node) -> Fusion | None:
    """A LayerNormalization over the last axis, described as a spelled-out one is."""
    if op_of(node) != "LayerNormalization" or len(node.outputs) > 1 or not precision_of(node.inputs[0]):
        return None
    source, scale, *rest = inputs_of(node)
    shape = [size for size in sizes(source)[-1:] if isinstance(size, int)]
    last = shape and node.attributes.get_int("axis", -1) in (-1, len(sizes(source)) - 1)
    if not last or any(v.const_value is None or list(fixed_shape(v)) != shape for v in (scale, *rest)):
        return None
    return Fusion([node], source, shape, node.attributes.get_float("epsilon", 1e-5), scale, next(iter(rest), None))


def _projections(norm: ir.Node) -> list[Linear]:
    """The linear layers that take the norm's rows, in whatever order, to an attention."""
    rows, found = [norm.outputs[0]], {}
    for value in rows:
        for node in (node for node in value.consumers() if node.graph is norm.graph):
            if node.inputs[0] is value and (linear := Linear.at(node)) and _reaches_attention(linear.result, _REACH):
                found[node] = linear
            elif _moves_rows(node) and set(_data(node)) <= set(rows) and node.outputs[0] not in rows:
                rows.append(node.outputs[0])
    return list(found.values())


def _data(node: ir.Node) -> list[ir.Value]:
    return inputs_of(node) if op_of(node) == "Concat" else inputs_of(node)[:1]


def _moves_rows(node: ir.Node) -> bool:
    """Whether every vector along the last axis of its result is one of its input's."""
    op, before, after = op_of(node), sizes(inputs_of(node)[0]), sizes(node.outputs[0])
    if op not in _ROW_MOVERS or not before or before[-1:] != after[-1:]:
        return False
    if op == "Transpose":
        return list(node.attributes.get_ints("perm", [0]))[-1] == len(before) - 1
    if op == "Slice":  # A negative step could reverse a row.
        return all((steps := constant(value)) is not None and (steps > 0).all() for value in node.inputs[4:] if value)
    return op != "Pad" or ((pads := constant(node.inputs[1])) is not None and not pads.any())


def _reaches_attention(value: ir.Value, steps: int) -> bool:
    for node in value.consumers() if steps else ():
        if op_of(node) == "Attention" or attention_from(node):
            return True
        if op_of(node) == "MatMul" and op_of(behind(inputs_of(node)[0], {"Cast"}).producer()) in ("Softmax", "Where"):
            return True
        if (op_of(node) in MOVERS or scaling(node)) and any(_reaches_attention(v, steps - 1) for v in node.outputs):
            return True
    return False


def _moved_alike(editor: Editor, value: ir.Value, copies: dict[ir.Value, ir.Value]) -> ir.Value:
    """Repeat on the new norm's result the moves that lead from the old one's to `value`."""
    if value not in copies:
        node = value.producer()
        assert node is not None
        moved = [_moved_alike(editor, each, copies) for each in _data(node)]
        copies[value] = writer_for(editor, node).like(node, *moved, *node.inputs[len(moved) :])
        copies[value].shape = value.shape
    return copies[value]


def _project(editor: Editor, linear: Linear, rows: ir.Value, matrix: NDArray[Any]) -> None:
    """A projection to queries, keys and values at once is split, so that each is read as it lies."""
    w, stacked = writer_for(editor, linear.nodes[0], linear.result.producer()), stacked_heads(linear.result)
    for pick, index in stacked.picks if stacked else ():
        assert stacked is not None
        part, width = writer_for(editor, pick), stacked.heads * stacked.width
        lead = sliced(part, inputs_of(stacked.reshape)[1], [0], [0], [2])
        heads = part.Concat(lead, vector(part, stacked.heads, stacked.width), axis=0)
        product = w.MatMul(rows, w.weights(matrix[:, index * width : (index + 1) * width]))
        part.replace_with(part.Transpose(part.like(stacked.reshape, product, heads), perm=[0, 2, 1, 3]))
    w.replace_with(matmul(w, rows, matrix))
