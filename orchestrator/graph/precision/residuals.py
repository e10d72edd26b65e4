"""Keeps TensorRT-RTX from fusing an Add into a convolution where the fused kernel would race.

On Hopper a kernel may start before the one in front has ended. Some convolution kernels wait for their input, but read
the tensor that they add at once. That is harmless in a residual block, whose input was computed from that tensor. Where
two branches meet, the very kernel in front may be writing it. There the Add gets both operands flattened, which no
convolution fuses. With channels last, as the kernels store them, that moves no data.
"""

from collections.abc import Collection

import onnx_ir as ir

from orchestrator.graph.dataflow import static_nodes
from orchestrator.graph.values import Editor, behind, inputs_of, name_of, op_of, swap_names

_FUSED_BEHIND_CONV = {"Cast", "BatchNormalization", "Mul", "Div", "Add", "Sub"}
"""Where all their other operands are constants."""
_MOST_STEPS_BACK = 64
"""A longer block is taken for two branches, which is safe."""


def unfuse_branches(model: ir.Model) -> None:
    nodes = list(model.graph.all_nodes())
    editor, static = Editor(model), static_nodes(nodes)
    for node in nodes:
        if op_of(node) != "Add" or len(operands := _varying(node, static)) != 2 or not _may_be_alike(*operands):
            continue
        for result, addend in (operands, operands[::-1]):
            conv = _convolution_behind(result, static)
            # An input of the model has been written before any kernel starts.
            if conv and addend.producer() and not _follows(inputs_of(conv)[0], addend):
                _add_flattened(editor, node)
                break


def _varying(node: ir.Node, static: Collection[ir.Node]) -> list[ir.Value]:
    return [value for value in inputs_of(node) if not value.is_initializer() and value.producer() not in static]


def _convolution_behind(value: ir.Value, static: Collection[ir.Node]) -> ir.Node | None:
    """The Conv whose kernel could give this value without storing it."""
    while (node := value.producer()) and len(value.uses()) == 1 and not value.is_graph_output():
        if op_of(node) == "Conv":
            return node
        if op_of(node) not in _FUSED_BEHIND_CONV or len(sources := _varying(node, static)) != 1:
            break
        [value] = sources
    return None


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
    """Not where one is known to be broadcast, or where a rank is unknown."""
    return bool(_sizes(first)) and _sizes(first) == _sizes(second)


def _sizes(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in value.shape or ()]


def _add_flattened(editor: Editor, add: ir.Node) -> None:
    """The Add keeps its name, and the last node behind it takes that of its result."""
    result, operands = add.outputs[0], inputs_of(add)
    sizes, wish = _sizes(operands[0]), f"{name_of(add)}/flat"
    rank = len(sizes)

    def in_front(op: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
        node = editor.node(op, list(inputs), wish, ir.DataType.INT64 if op == "Shape" else result.dtype, **attributes)
        add.prepend(node)
        return node.outputs[0]

    if None in sizes:  # Either may then be broadcast to the other.
        pairs = (operands, operands[::-1])
        operands = [in_front("Expand", one, in_front("Shape", other)) for one, other in pairs]
    channels_last = [in_front("Transpose", operand, perm=[0, *range(2, rank), 1]) for operand in operands]
    for index, operand in enumerate(channels_last):
        add.replace_input_with(index, in_front("Flatten", operand))

    unflatten = editor.node("Reshape", [result, in_front("Shape", channels_last[0])], wish, result.dtype)
    back = editor.node("Transpose", [*unflatten.outputs], wish, result.dtype, perm=[0, rank - 1, *range(1, rank - 1)])
    restored = back.outputs[0]
    result.replace_all_uses_with(restored, replace_graph_outputs=True)
    unflatten.replace_input_with(0, result)
    add.append([unflatten, back])
    swap_names(result, restored)
    restored.shape, result.shape = result.shape, None
