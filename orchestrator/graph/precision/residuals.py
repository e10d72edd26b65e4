"""Keeps TensorRT-RTX from fusing an Add into a convolution where the fused kernel would race.

On Hopper a kernel may start before the one in front has ended. Some convolution kernels wait for their input, but read
the tensor that they add at once. That is harmless in a residual block, whose input was computed from that tensor. Where
two branches meet, the very kernel in front may be writing it. There the Add gets both operands flattened, which no
convolution fuses. With channels last, as the kernels store them, that moves no data.
"""

import onnx_ir as ir

from orchestrator.graph.dataflow import static_nodes
from orchestrator.graph.values import Editor, behind, inputs_of, name_of, op_of, swap_names

_MOST_STEPS_BACK = 64
"""A longer block is taken for two branches, which is safe."""


def unfuse_branches(model: ir.Model) -> None:
    nodes = list(model.graph.all_nodes())
    editor, static = Editor(model), static_nodes(nodes)
    for node in (node for node in nodes if op_of(node) == "Add"):
        first, second = inputs_of(node)
        computed = all(value.producer() is not None and value.producer() not in static for value in (first, second))
        if computed and _may_be_alike(first, second) and (_may_race(first, second) or _may_race(second, first)):
            _add_flattened(editor, node)


def _may_race(result: ir.Value, addend: ir.Value) -> bool:
    """Whether a Conv gives `result` to the Add alone, and need not wait for `addend`."""
    node = result.producer()
    if node is None or len(result.uses()) > 1 or result.is_graph_output():
        return False
    if op_of(node) == "Cast":
        return _may_race(inputs_of(node)[0], addend)
    return op_of(node) == "Conv" and not _follows(inputs_of(node)[0], addend)


def _follows(value: ir.Value, earlier: ir.Value) -> bool:
    """Whether `value` is `earlier`, or is computed from it."""
    earlier, pending, seen = behind(earlier, {"Cast"}), [value], set[ir.Node]()
    for current in pending:
        if current is earlier:
            return True
        node = current.producer()
        if node is not None and node not in seen and len(seen) < _MOST_STEPS_BACK:
            seen.add(node)
            pending += inputs_of(node)
    return False


def _may_be_alike(first: ir.Value, second: ir.Value) -> bool:
    return first.shape is not None and second.shape is not None and _sizes(first) == _sizes(second)


def _sizes(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in value.shape or ()]


def _add_flattened(editor: Editor, add: ir.Node) -> None:
    """The Add keeps its name, and the nodes around it give its result's."""
    result, operands = add.outputs[0], inputs_of(add)
    sizes, name = _sizes(operands[0]), name_of(add)
    axes = list(range(len(sizes)))

    def before(op: str, inputs: list[ir.Value], **attributes: object) -> ir.Value:
        node = editor.node(op, inputs, f"{name}/flat", ir.DataType.INT64 if op == "Shape" else result.dtype, **attributes)
        add.prepend(node)
        return node.outputs[0]

    if None in sizes:  # Either may then be broadcast.
        first, second = operands
        operands = [before("Expand", [one, before("Shape", [other])]) for one, other in (operands, (second, first))]
    turned = [before("Transpose", [operand], perm=[0, *axes[2:], 1]) for operand in operands]
    for index, operand in enumerate(turned):
        add.replace_input_with(index, before("Flatten", [operand]))

    shape = before("Shape", [turned[0]])
    unflatten = editor.node("Reshape", [result, shape], f"{name}/flat", result.dtype)
    back = editor.node("Transpose", [unflatten.outputs[0]], f"{name}/flat", result.dtype, perm=[0, axes[-1], *axes[1:-1]])
    restored = back.outputs[0]
    result.replace_all_uses_with(restored, replace_graph_outputs=True)
    unflatten.replace_input_with(0, result)
    add.append([unflatten, back])
    swap_names(result, restored)
    restored.shape, result.shape = result.shape, None
