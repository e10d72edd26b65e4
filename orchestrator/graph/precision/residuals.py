"""Keeps TensorRT-RTX from fusing an Add into a convolution where the fused kernel would race.

On Hopper a kernel may start before the one in front has ended. Some convolution kernels wait for their input, but read
the tensor that they add at once. That is harmless in a residual block, whose input was computed from that tensor. Where
two branches meet, the very kernel in front may be writing it. There the Add gets both operands flattened, which no
convolution fuses. With channels last, as the kernels store them, that moves no data.
"""

from collections.abc import Collection
from itertools import permutations

import onnx_ir as ir

from orchestrator.graph.dataflow import static_nodes
from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.values import Editor, behind, inputs_of, name_of, op_of, swap_names

_ALLOWZERO_SINCE = 14
_FUSED_BEHIND_CONV = {"Cast", "BatchNormalization", "Mul", "Div", "Add", "Sub"}
"""Where all their other operands are constants."""
_MOST_STEPS_BACK = 64
"""A longer block is taken for two branches, which is safe."""


def unfuse_branches(model: ir.Model) -> None:
    nodes = list(model.graph.all_nodes())
    editor, static = Editor(model), static_nodes(nodes)
    allows_zero = opset_of(model) >= _ALLOWZERO_SINCE
    for node in nodes:
        if op_of(node) in ("Add", "Sum") and _may_race(node, static):
            _add_flattened(editor, node, allows_zero=allows_zero)


def _may_race(add: ir.Node, static: Collection[ir.Node]) -> bool:
    for result, addend in permutations(_varying(add, static), 2):
        conv = _convolution_behind(result, static)
        # An input of the model has been written before any kernel starts.
        if conv and addend.producer() and not _follows(inputs_of(conv)[0], addend):
            return True
    return False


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
    """Whether `value` is `earlier`, or is computed from its contents."""
    earlier, pending, seen = behind(earlier, {"Cast"}), [value], set[ir.Node]()
    for current in pending:
        if current is earlier:
            return True
        node = current.producer()
        if node is not None and op_of(node) not in SHAPE_READERS and node not in seen and len(seen) < _MOST_STEPS_BACK:
            seen.add(node)
            pending += inputs_of(node)
    return False


def _add_flattened(editor: Editor, add: ir.Node, *, allows_zero: bool) -> None:
    """The Add keeps its name, and the last node behind it takes that of its result."""
    result, operands = add.outputs[0], inputs_of(add)
    shapes, wish = [operand.shape for operand in operands if operand.shape is not None], f"{name_of(add)}/flat"
    rank = max(map(len, shapes)) if len(shapes) == len(operands) else None
    fixed = rank is not None and all(shape.is_static() for shape in shapes)

    def in_front(op: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
        node = editor.node(op, list(inputs), wish, ir.DataType.INT64 if op == "Shape" else result.dtype, **attributes)
        add.prepend(node)
        return node.outputs[0]

    if not fixed or any(shape != shapes[0] for shape in shapes):  # Flattened tensors are no longer broadcast.
        first, *others = operands
        for other in others:
            first = in_front("Expand", first, in_front("Shape", other))
        operands = [first, *(in_front("Expand", other, in_front("Shape", first)) for other in others)]
    if rank:  # Without it the channels stay first, which only costs time.
        operands = [in_front("Transpose", operand, perm=[0, *range(2, rank), 1]) for operand in operands]
    for index, operand in enumerate(operands):
        add.replace_input_with(index, in_front("Flatten", operand))

    empty = {"allowzero": 1} if allows_zero and not fixed else {}
    back = [editor.node("Reshape", [result, in_front("Shape", operands[0])], wish, result.dtype, **empty)]
    if rank:
        channels_first = [0, rank - 1, *range(1, rank - 1)]
        back.append(editor.node("Transpose", [*back[0].outputs], wish, result.dtype, perm=channels_first))
    restored = back[-1].outputs[0]
    result.replace_all_uses_with(restored, replace_graph_outputs=True)
    back[0].replace_input_with(0, result)
    add.append(back)
    swap_names(result, restored)
    restored.shape, result.shape = result.shape, None
