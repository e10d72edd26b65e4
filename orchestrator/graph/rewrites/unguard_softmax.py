"""PyTorch exports an attention that has a boolean mask with a guard behind its Softmax, which turns NaN into zero.

The guard serves a query from which every key is hidden, and it keeps TensorRT 8.5 from fusing the attention. Here such
a query is shown all keys, and its row is cleared behind the output projection, where the next kernel can take that in.
A Where before the projection is as slow as the guard.

The guard also clears the rows of a query or a key that is not finite. In self-attention, that token's value is not
finite either, so the result is NaN with the guard or without it. Other attentions keep theirs. Where the scores of a
query that does see keys overflow, the guard gives wrong zeros, and this gives NaN.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.precision.constants import MASK_LIMIT
from orchestrator.graph.rewrites.layers import Linear, all_finite, only_reader, scaling, sizes, with_constant
from orchestrator.graph.rewrites.parts import writer_for
from orchestrator.graph.rewrites.rewrite import LEAST_OPSET, Rewrite
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, inputs_of, op_of, scalar
from orchestrator.graph.writer import Writer

_HEADS_AXIS = -3


class _Guarded(NamedTuple):
    addition: ir.Node
    """Adds the mask to the scores."""
    mask: ir.Node
    """The Where that makes the mask of two numbers."""
    test: ir.Node
    guard: ir.Node
    tokens: ir.Value
    """What the queries, keys and values are made of."""
    projection: ir.Node
    """The product that takes the joined heads."""


class _Shown(NamedTuple):
    condition: ir.Value
    """The mask's condition, by which no row hides every key."""
    rows: ir.Value
    """True for a query that saw a key before. It has no axis for the heads."""


class UnguardSoftmax(Rewrite):
    """A masked attention loses the NaN test behind its Softmax, and clears wholly masked rows by the mask."""

    name = "unguard_softmax"
    example = """(float[2,5,8] x, float[2,1,5,5] m, float[8,8] wq, float[8,8] wk, float[8,8] wv, float[8,7] w)
        => (float[2,5,7] y) <float zero = {0}, float one = {1}, float hidden = {-inf},
        int64[4] heads = {2, 5, 2, 4}, int64[3] joined = {2, 5, 8}> {
        q1 = MatMul(x, wq)  q2 = Reshape(q1, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q2)
        k1 = MatMul(x, wk)  k2 = Reshape(k1, heads)  k = Transpose<perm = [0, 2, 3, 1]>(k2)
        v1 = MatMul(x, wv)  v2 = Reshape(v1, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v2)
        seen = Greater(m, one)  mask = Where(seen, zero, hidden)  scores = MatMul(q, k)  masked = Add(scores, mask)
        shares = Softmax<axis = -1>(masked)  lost = IsNaN(shares)  safe = Where(lost, zero, shares)
        mixed = MatMul(safe, v)  tokens = Transpose<perm = [0, 2, 1, 3]>(mixed)  rows = Reshape(tokens, joined)
        y = MatMul(rows, w) }"""

    def sites(self, model: ir.Model) -> list[ir.Node]:
        return [node for node in model.graph if _guarded(node)] if opset_of(model) >= LEAST_OPSET else []

    def covers(self, site: ir.Node) -> list[ir.Node]:
        found = _guarded(site)
        return [site, found.test, found.guard] if found else [site]

    def renews(self, site: ir.Node) -> list[ir.Node]:
        return [found.mask] if (found := _guarded(site)) else []

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor = Editor(model)
        shown: dict[tuple[ir.Value, bool], _Shown] = {}
        for softmax in sites:
            if (found := _guarded(softmax)) is None:  # Rewriting one site can undo the next.
                continue
            condition, if_true, if_false = inputs_of(found.mask)
            true_hides = scalar(if_true) == -math.inf
            key = (condition, true_hides)  # Layers share their condition.
            if key not in shown:
                shown[key] = _show_hidden_rows(writer_for(editor, found.addition), condition, true_hides)
            mask = writer_for(editor, found.mask).Where(shown[key].condition, if_true, if_false)
            found.addition.replace_input_with(1, mask)
            found.guard.outputs[0].replace_all_uses_with(softmax.outputs[0])
            w = writer_for(editor, found.projection)
            w.main = product = w.like(found.projection, *inputs_of(found.projection))
            w.replace_with(w.Where(shown[key].rows, product, _cleared_row(w, found.tokens)))
        model.graph.sort()
        remove_unused(model)


def _guarded(softmax: ir.Node) -> _Guarded | None:
    shares = softmax.outputs[0]
    if op_of(softmax) != "Softmax" or len(sizes(shares)) != 4 or softmax.attributes.get_int("axis", -1) not in (-1, 3):
        return None
    readers = sorted(shares.consumers(), key=op_of)
    if list(map(op_of, readers)) != ["IsNaN", "Where"] or shares.is_graph_output():
        return None
    test, guard = readers
    lost, fill, kept = inputs_of(guard)
    if lost.producer() is not test or only_reader(lost) is not guard or scalar(fill) != 0 or kept is not shares:
        return None
    mixing, addition = only_reader(guard.outputs[0]), inputs_of(softmax)[0].producer()
    if mixing is None or op_of(mixing) != "MatMul" or mixing.inputs[0] is not guard.outputs[0]:
        return None
    if addition is None or op_of(addition) != "Add" or not only_reader(addition.outputs[0]) or len(sizes(fill)) > 4:
        return None
    scores, added = inputs_of(addition)
    scoring, mask = (scaled[0] if (scaled := scaling(scores.producer())) else scores).producer(), added.producer()
    if scoring is None or mask is None or op_of(mask) != "Where" or not (tokens := _attended_tokens(scoring, mixing)):
        return None
    if not _hides_by_infinity(mask) or not _serves_all_heads(mask):
        return None
    projection = _projection(scoring, mixing)
    return _Guarded(addition, mask, test, guard, tokens, projection) if projection else None


def _hides_by_infinity(mask: ir.Node) -> bool:
    """Whether one of its numbers is minus infinity, and the other too small to become infinite in any type."""
    numbers = [scalar(value) for value in inputs_of(mask)[1:]]
    return -math.inf in numbers and any(number is not None and abs(number) <= MASK_LIMIT for number in numbers)


def _attended_tokens(scoring: ir.Node, mixing: ir.Node) -> ir.Value | None:
    """The input of a self-attention, with a row for each query of each batch."""
    if op_of(scoring) != "MatMul":
        return None
    queries, keys = inputs_of(scoring)
    tokens, *others = map(_projected_tokens, (queries, keys, inputs_of(mixing)[1]))
    if tokens is None or any(other is not tokens for other in others):
        return None
    return tokens if None not in sizes(tokens) and sizes(tokens)[:-1] == sizes(queries)[::2] else None


def _projected_tokens(heads: ir.Value) -> ir.Value | None:
    """The input of the linear layer whose result, scaled and rearranged, these queries, keys or values are."""
    while node := heads.producer():
        if op_of(node) == "MatMul":
            return inputs_of(node)[0] if _has_finite_matrix(node) else None
        if op_of(node) in ("Reshape", "Transpose"):
            heads = inputs_of(node)[0]
        elif scaled := scaling(node):
            heads = scaled[0]
        elif (biased := with_constant(node, "Add")) and all_finite(biased[1]):
            heads = biased[0]
        else:
            break
    return None


def _has_finite_matrix(product: ir.Node) -> bool:
    return Linear.at(product) is not None and all_finite(product.inputs[1])


def _serves_all_heads(mask: ir.Node) -> bool:
    condition = sizes(inputs_of(mask)[0])
    return len(condition) in (1, 2) or (len(condition) > 2 and condition[_HEADS_AXIS] == 1)


def _projection(scoring: ir.Node, mixing: ir.Node) -> ir.Node | None:
    """The product with weights that alone reads the heads, once they are joined to one row for each query.

    A mask of unknown size could widen the scores, so the sizes behind it are often unknown too. But it has not done so
    if the joined heads have as many elements as the queries call for.
    """
    path = [mixing]
    while len(path) == 1 or op_of(path[-1]) in ("Reshape", "Transpose"):
        result = path[-1].outputs[0]
        readers = [use.node for use in result.uses() if op_of(use.node) not in SHAPE_READERS]
        if len(readers) != 1 or readers[0].graph is not mixing.graph or result.is_graph_output():
            return None
        path.append(readers[0])
    if list(map(op_of, path[-3:])) != ["Transpose", "Reshape", "MatMul"] or not _has_finite_matrix(path[-1]):
        return None
    _, *reshapes, transpose, join, product = path

    queries, mixed, rows = sizes(inputs_of(scoring)[0]), sizes(mixing.outputs[0]), sizes(join.outputs[0])[:-1]
    if len(queries) != 4 or len(mixed) != 4 or None in rows or rows not in (queries[::2], mixed[::2]):
        return None
    heads, width = queries[1], mixed[3]
    if not isinstance(heads, int) or not isinstance(width, int) or sizes(inputs_of(product)[1])[0] != heads * width:
        return None
    idle = all(op_of(node) == "Reshape" and _keeps_shape(node, [rows[0], heads, rows[1], width]) for node in reshapes)
    return product if idle and list(transpose.attributes.get_ints("perm", [])) == [0, 2, 1, 3] else None


def _keeps_shape(reshape: ir.Node, shape: Sequence[int | str | None]) -> bool:
    """Whether it leaves a tensor of this shape as it is. If all of its sizes but one stay, so does that one."""
    before, after = sizes(inputs_of(reshape)[0]), sizes(reshape.outputs[0])
    if len(after) != len(shape):
        return False
    return sum(new is None or new not in same for new, *same in zip(after, before, shape, strict=True)) <= 1


def _show_hidden_rows(w: Writer, condition: ir.Value, true_hides: bool) -> _Shown:
    visible = w.Where(condition, w.weights(float(not true_hides)), w.weights(float(true_hides)))
    rows = w.ReduceMax(visible, [-1], keepdims=1)
    sees_some = w.Greater(rows, 0.5)
    opened = w.And(condition, sees_some) if true_hides else w.Or(condition, w.Not(sees_some))
    return _Shown(opened, w.Greater(w.Squeeze(rows, [_HEADS_AXIS]), 0.5) if len(sizes(condition)) > 2 else sees_some)


def _cleared_row(w: Writer, tokens: ir.Value) -> ir.Value:
    """What weights of zero make of the values: zero, or NaN in a batch with a token that is not finite.

    TensorRT 8.5 takes any product with zero for zero. That product comes last, so that it then drops the means too.
    """
    return w.Mul(w.ReduceMean(w.ReduceMean(tokens, [-1], keepdims=1), [-2], keepdims=1), 0.0)
