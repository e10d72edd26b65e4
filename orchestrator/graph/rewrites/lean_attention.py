"""TensorRT's attention kernel reads queries, keys and a mask in place, unless there is work to do on them first.

PyTorch's exporters scale queries and keys, transpose the keys by way of two Reshapes, and spread a padding mask over
every query. Each of these costs a copy in every layer.
"""

import onnx_ir as ir

from orchestrator.graph.blocks.attention import match_attention
from orchestrator.graph.rewrites.layers import contents, only_reader, scaling, sizes, with_constant
from orchestrator.graph.rewrites.replacement import Replacement
from orchestrator.graph.rewrites.rewrite import NodeRewrite
from orchestrator.graph.values import behind, inputs_of, name_of, op_of, scalar

_REACH = 8


class LeanAttention(NodeRewrite):
    """Attention is scaled once, on its scores, with plainly transposed keys and a mask no larger than needed."""

    name = "lean_attention"
    example = """(float[2,3,5,4] q, float[2,3,6,4] k, float[2,3,6,4] v) => (float[2,3,5,4] y)
        <float root = {0.7}, int64[3] flat = {-1, 6, 4}, int64[4] heads = {2, 3, 4, 6}> {
        rows = Reshape(k, flat)  columns = Transpose<perm = [0, 2, 1]>(rows)  keys = Reshape(columns, heads)
        left = Mul(q, root)  right = Mul(keys, root)  scores = MatMul(left, right)
        shares = Softmax<axis = -1>(scores)  y = MatMul(shares, v) }"""

    def accepts(self, node: ir.Node) -> bool:
        if not attention_from(node):
            return False
        (queries, keys, _), add = _unscaled(node), _mask_addition(node)
        return [queries, _before_detour(keys) or keys] != inputs_of(node) or (
            add is not None and _narrow_condition(add) is not None
        )

    def covers(self, site: ir.Node) -> list[ir.Node]:
        return [site, *(maker for maker in site.predecessors() if scaling(maker))]

    def enlarges(self, site: ir.Node) -> dict[str, float]:
        return {name_of(site.outputs[0]): abs(1 / _unscaled(site)[2])}

    def write(self, new: Replacement, node: ir.Node) -> ir.Value:
        queries, keys, factor = _unscaled(node)
        if (source := _before_detour(keys)) is not None:
            keys = new.transpose(source, 0, 1, 3, 2)
        if (add := _mask_addition(node)) and (condition := _narrow_condition(add)):
            mask = inputs_of(add)[1]
            where = mask.producer()
            assert where is not None
            narrow = new.editor.node("Where", [condition, *inputs_of(where)[1:]], f"{mask.name}_narrow", mask.dtype)
            new.editor.graph.insert_before(add, narrow)
            add.replace_input_with(1, narrow.outputs[0])
        scores = new.main("MatMul", queries, keys)
        return scores if factor == 1 else new.op("Mul", scores, new.floats(factor))


def attention_from(product: ir.Node) -> list[ir.Node]:
    """The nodes of the attention that starts with this product of queries and keys, if one does."""
    node = only_reader(product.outputs[0]) if op_of(product) == "MatMul" else None
    for _ in range(_REACH):
        if node is None or op_of(node) == "Softmax":
            break
        node = only_reader(node.outputs[0])
    members = match_attention(node) if node else []
    return members if members[:1] == [product] else []


def _unscaled(product: ir.Node) -> tuple[ir.Value, ir.Value, float]:
    (queries, first), (keys, second) = (scaling(value.producer()) or (value, 1.0) for value in inputs_of(product))
    return queries, keys, first * second


def _before_detour(keys: ir.Value) -> ir.Value | None:
    """`k`, if the keys are `k` with its batch and heads merged, its last axes swapped, and the first split again."""
    path: list[ir.Node] = []
    source = keys
    for op in ("Reshape", "Transpose", "Reshape"):
        if (node := source.producer()) is None or op_of(node) != op:
            return None
        path, source = [*path, node], inputs_of(node)[0]
    shape, swapped = sizes(source), list(path[1].attributes.get_ints("perm", [])) == [0, 2, 1]
    if len(shape) != 4 or None in shape or not swapped or sizes(path[2].outputs[0])[1:] != shape[2:]:
        return None
    return source if sizes(keys) == [*shape[:2], shape[3], shape[2]] else None


def _mask_addition(product: ir.Node) -> ir.Node | None:
    add = only_reader(product.outputs[0])
    return add if add and op_of(add) == "Add" and add.inputs[0] is product.outputs[0] else None


def _narrow_condition(add: ir.Node) -> ir.Value | None:
    """What a mask of two numbers is chosen by, less the steps that only repeat it as the addition would."""
    scores, mask = inputs_of(add)
    where = mask.producer()
    if where is None or op_of(where) != "Where" or any(scalar(value) is None for value in inputs_of(where)[1:]):
        return None
    if not sizes(mask) or len(sizes(mask)) != len(sizes(scores)):
        return None
    if any(a == 1 != b for a, b in zip(sizes(scores), sizes(mask), strict=True)):
        return None
    condition = behind(inputs_of(where)[0], {"Expand"})
    if (operands := with_constant(condition.producer(), "And")) and contents(operands[1]).all():
        condition = operands[0]
    return condition if sizes(condition) != sizes(mask) else None
