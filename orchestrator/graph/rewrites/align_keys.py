"""Tensor cores load rows of 8 values, and a row of attention's scores has one value for each key.

TensorRT 8.5 does not fuse the attention of a ViT, whose 197 keys therefore leave both of its products to kernels that
are three times as slow. The added keys get a score of minus infinity, and so no weight.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from orchestrator.graph.blocks.attention import match_attention
from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.rewrites.parts import filled_like, writer_for
from orchestrator.graph.rewrites.rewrite import NodeRewrite
from orchestrator.graph.values import constant, inputs_of, op_of, scalar
from orchestrator.graph.writer import Writer

_ALIGNMENT = 8
_ON_WEIGHTS = frozenset(["Cast", "Identity", "Mul", "Where", "IsNaN"])
"""The elementwise nodes that may lie between the Softmax and the product with the values."""
_ON_SCORES = _ON_WEIGHTS | {"Div", "Add", "Sub", "Max", "Tanh"}


class _Attention(NamedTuple):
    scoring: ir.Node
    """The product of queries and keys."""
    between: list[ir.Node]
    """The nodes whose results have one value for each key, on their last axis. The Softmax is one of them."""
    mixing: ir.Node
    """The product of weights and values."""
    keys: int


class AlignKeys(NodeRewrite):
    """Attention's keys and values are padded to a multiple of 8."""

    name = "align_keys"
    example = """(float[2,3,5,4] q, float[2,3,4,6] k, float[2,3,6,4] v) => (float[2,3,5,4] y) {
        scores = MatMul(q, k)  shares = Softmax<axis = -1>(scores)  y = MatMul(shares, v) }"""

    def accepts(self, node: ir.Node) -> bool:
        return _unaligned_attention(node) is not None

    def write(self, w: Writer, node: ir.Node) -> ir.Value:
        attention = _unaligned_attention(node)
        assert attention is not None
        scoring, between, mixing, keys = attention
        more = -keys % _ALIGNMENT
        for product, axis in ((scoring, -1), (mixing, -2)):
            longer = _padded(writer_for(w.editor, product), inputs_of(product)[1], axis, more)
            product.replace_input_with(1, longer)

        rows = {member.outputs[0] for member in (scoring, *between)}
        may_be_spoilt = not _added_weights_stay_finite(between[between.index(node) + 1 :], rows)
        for member in between:
            _widen_operands(writer_for(w.editor, member), member, rows, keys, more)
        for value in rows:
            value.shape = value.shape and ir.Shape([*value.shape[:-1], keys + more])

        is_key = np.arange(keys + more) < keys
        if may_be_spoilt:
            m = writer_for(w.editor, mixing)
            mixing.replace_input_with(0, m.Where(is_key, inputs_of(mixing)[0], m.weights(0.0)))
        return w.like(node, w.Where(is_key, inputs_of(node)[0], w.weights(-math.inf)))


def _unaligned_attention(softmax: ir.Node) -> _Attention | None:
    members, shape = match_attention(softmax), sizes(softmax.outputs[0])
    if not members or len(shape) < 2 or softmax.attributes.get_int("axis", -1) not in (-1, len(shape) - 1):
        return None
    scoring, mixing, keys = members[0], members[-1], shape[-1]
    if not isinstance(keys, int) or keys < 2 or keys % _ALIGNMENT == 0:
        return None
    if op_of(scoring) != "MatMul" or op_of(mixing) != "MatMul":
        return None
    if any(value.shape is not None and len(value.shape) < 2 for value in (*inputs_of(scoring), *inputs_of(mixing))):
        return None
    before = _elementwise_between(scoring, softmax, _ON_SCORES, keys)
    after = _elementwise_between(softmax, mixing, _ON_WEIGHTS, keys)
    if before is None or after is None:
        return None
    return _Attention(scoring, [*before, softmax, *after], mixing, keys)


def _elementwise_between(first: ir.Node, last: ir.Node, operators: frozenset[str], keys: int) -> list[ir.Node] | None:
    """All that is computed from the result of `first`, if it keeps the rows and ends in the first input of `last`."""
    found = [first]
    for node in found:
        result = node.outputs[0]
        if result.is_graph_output() or sizes(result)[-1:] not in ([], [keys]):
            return None
        if result.dtype is not None and result.dtype.is_integer():  # The zeros that are added could be divisors.
            return None
        for reader, index in result.uses():
            if (reader, index) == (last, 0) or reader in found[1:]:
                continue
            if reader.graph is not first.graph or not (op_of(reader) in operators or _keeps_rows(reader, keys)):
                return None
            found.append(reader)
    return found[1:]


def _keeps_rows(node: ir.Node, keys: int) -> bool:
    """A Reshape of the leading axes, such as Swin has around its mask."""
    if op_of(node) != "Reshape" or (stated := constant(node.inputs[1])) is None:
        return False
    before, after = sizes(inputs_of(node)[0]), sizes(node.outputs[0])
    copies_keys_to_leading_axis = 0 in stated[len(before) - 1 : -1]
    return before[-1:] == after[-1:] == [keys] and not copies_keys_to_leading_axis


def _added_weights_stay_finite(on_weights: list[ir.Node], rows: set[ir.Value]) -> bool:
    """Whether these nodes leave the added keys' weights finite in every row whose other weights they leave finite.

    Their values are zeros, but zero times infinity or NaN is NaN. A mask, for one, clears the NaN of a row in which
    every key is hidden, but only for the keys that it knows.
    """
    for node in on_weights:
        others = [] if op_of(node) == "Reshape" else [value for value in inputs_of(node) if value not in rows]
        if not all(number is not None and abs(number) <= 1 for number in map(scalar, others)):
            return False
    return True


def _widen_operands(w: Writer, node: ir.Node, rows: set[ir.Value], keys: int, more: int) -> None:
    """Give masks, biases and stated shapes the new length of a row."""
    if op_of(node) == "Reshape":
        node.replace_input_with(1, w.value([*w.constant(node.inputs[1], "shape")[:-1].tolist(), keys + more]))
        return
    for index, operand in enumerate(inputs_of(node)):
        is_repeated = operand.shape is not None and sizes(operand)[-1:] in ([], [1])
        if operand not in rows and not is_repeated:
            whole = operand if sizes(operand)[-1:] == [keys] else w.Expand(operand, [keys])
            node.replace_input_with(index, _padded(w, whole, -1, more))


def _padded(w: Writer, value: ir.Value, axis: int, amount: int) -> ir.Value:
    """With zeros at the end of an axis. In TensorRT 8, a Pad would end the fused region."""
    assert value.dtype is not None
    return w.Concat(value, filled_like(w, value, axis, amount, np.zeros((), value.dtype.numpy())), axis=axis)
