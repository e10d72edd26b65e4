"""TensorRT's attention kernel reads queries, keys and a mask in place, unless there is work to do on them first.

PyTorch's exporters scale queries and keys, transpose the keys by way of two Reshapes, and spread a padding mask over
every query. Each of these costs a copy in every layer.
"""

from functools import cache

import onnx_ir as ir

from orchestrator.graph.blocks.attention import match_attention
from orchestrator.graph.rewrites.layers import contents, only_reader, scaling, sizes, with_constant
from orchestrator.graph.rewrites.parts import size_of, vector, writer_for
from orchestrator.graph.rewrites.rewrite import NodeRewrite
from orchestrator.graph.shapes import Analysis
from orchestrator.graph.values import behind, inputs_of, name_of, op_of, scalar
from orchestrator.graph.writer import Writer

_REACH = 8
_SPANNED = "trt-recipe.spanned"
"""In the `meta` of a mask's addition: for each axis, whether the scores are sure to be as long as the mask."""
_MOST_FACTOR = 2.0**14
"""FP16 holds this factor and its inverse at full precision."""


class LeanAttention(NodeRewrite):
    """Attention is scaled once, on its scores, with plainly transposed keys and a mask no larger than needed."""

    name = "lean_attention"
    example = """(float[2,3,5,4] q, float[2,3,6,4] k, float[2,3,6,4] v) => (float[2,3,5,4] y)
        <float root = {0.7}, int64[3] flat = {-1, 6, 4}, int64[4] heads = {2, 3, 4, 6}> {
        rows = Reshape(k, flat)  columns = Transpose<perm = [0, 2, 1]>(rows)  keys = Reshape(columns, heads)
        left = Mul(q, root)  right = Mul(keys, root)  scores = MatMul(left, right)
        shares = Softmax<axis = -1>(scores)  y = MatMul(shares, v) }"""

    def sites(self, model: ir.Model) -> list[ir.Node]:
        additions = [add for node in model.graph if attention_from(node) and (add := _mask_addition(node))]
        analysis = cache(lambda: Analysis(model))  # It is slow, and fixed sizes need none.
        for add in filter(_chosen_mask, additions):
            scores, mask = inputs_of(add)
            if sizes(scores) and all(isinstance(size, int) for size in sizes(scores)):
                pairs = zip(reversed(sizes(scores)), reversed(sizes(mask)), strict=False)
                add.meta[_SPANNED] = [own != 1 or other == 1 for own, other in pairs][::-1]
            else:
                add.meta[_SPANNED] = analysis().spans(scores, mask)
        return super().sites(model)

    def accepts(self, node: ir.Node) -> bool:
        if not attention_from(node):
            return False
        (queries, keys, _), add = _unscaled(node), _mask_addition(node)
        other_operands = [queries, _before_detour(keys) or keys] != inputs_of(node)
        return other_operands or (add is not None and _narrow_condition(add) is not None)

    def covers(self, site: ir.Node) -> list[ir.Node]:
        return [site, *(maker for maker in site.predecessors() if scaling(maker))]

    def renews(self, site: ir.Node) -> list[ir.Node]:
        add = _mask_addition(site)
        return [where] if add and _narrow_condition(add) and (where := _chosen_mask(add)) else []

    def enlarges(self, site: ir.Node) -> dict[str, float]:
        return {name_of(site.outputs[0]): abs(1 / _unscaled(site)[2])}

    def write(self, w: Writer, node: ir.Node) -> ir.Value:
        queries, keys, factor = _unscaled(node)
        if (source := _before_detour(keys)) is not None:
            keys = w.Transpose(source, perm=[0, 1, 3, 2])
        if (add := _mask_addition(node)) and (condition := _narrow_condition(add)):
            mask, where = inputs_of(add)[1], _chosen_mask(add)
            assert where is not None
            if axes := _widening_axes(add, condition):
                spread = writer_for(w.editor, add)
                rank = len(sizes(mask))
                target = [size_of(spread, mask, axis) if axis in axes else 1 for axis in range(-rank, 0)]
                lengths = [1] * (rank - len(sizes(condition))) + sizes(condition)
                condition = spread.Expand(condition, vector(spread, *target))
                condition.shape = ir.Shape(None if axis in axes else lengths[axis] for axis in range(-rank, 0))
            narrow = w.editor.node("Where", [condition, *inputs_of(where)[1:]], f"{mask.name}_narrow", mask.dtype)
            w.editor.graph.insert_before(add, narrow)
            add.replace_input_with(1, narrow.outputs[0])
        w.main = scores = w.MatMul(queries, keys)
        return scores if factor == 1 else w.Mul(scores, w.weights(factor))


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
    if not 1 / _MOST_FACTOR <= abs(first * second) <= _MOST_FACTOR:
        return inputs_of(product)[0], inputs_of(product)[1], 1.0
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


def _chosen_mask(add: ir.Node) -> ir.Node | None:
    """The Where that makes the mask, if it chooses between two numbers."""
    where = inputs_of(add)[1].producer()
    if where is None or op_of(where) != "Where" or any(scalar(value) is None for value in inputs_of(where)[1:]):
        return None
    return where


def _narrow_condition(add: ir.Node) -> ir.Value | None:
    """What a mask of two numbers is chosen by, less the steps that only repeat it. None if that saves nothing."""
    where, mask = _chosen_mask(add), inputs_of(add)[1]
    if where is None or not sizes(mask) or len(sizes(mask)) != len(add.meta.get(_SPANNED, ())):
        return None
    condition = behind(inputs_of(where)[0], {"Expand"})
    if (operands := with_constant(condition.producer(), "And")) and contents(operands[1]).all():
        condition = operands[0]
    if condition.shape is None:
        return None
    return condition if _repeated_axes(mask, condition) != _widening_axes(add, condition) else None


def _repeated_axes(mask: ir.Value, condition: ir.Value) -> list[int]:
    """Those, counted from the end, along which the mask may be longer than its condition."""
    wide = sizes(mask)
    narrow = [1] * (len(wide) - len(sizes(condition))) + sizes(condition)
    return [axis for axis in range(-len(wide), 0) if wide[axis] is None or wide[axis] != narrow[axis]]


def _widening_axes(add: ir.Node, condition: ir.Value) -> list[int]:
    """The repeated axes along which the scores may be shorter than the mask. There, it has to stay repeated."""
    return [axis for axis in _repeated_axes(inputs_of(add)[1], condition) if not add.meta[_SPANNED][axis]]
