"""The step from opset 6 to 7. ONNX's converter refuses dynamic sizes in it, and misplaces per-channel operands."""

import onnx_ir as ir

from orchestrator.graph.values import Editor, inputs_of, name_of, op_of

_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"}
_DROPPED_ATTRIBUTES = ("broadcast", "is_test", "output_sequence")


def step_to_opset_7(model: ir.Model) -> None:
    editor = Editor(model)
    for node in [node for node in model.graph.all_nodes() if not node.domain]:
        if op_of(node) in _BROADCASTING and (axis := node.attributes.pop("axis", None)) is not None:
            _align(editor, node, axis.as_int())
        elif op_of(node) == "PRelu" and len(inputs_of(node)[1].shape or ()) == 1:
            _align(editor, node, 1)
        elif op_of(node) == "Upsample" and "width_scale" in node.attributes:
            scales = [node.attributes.pop(name).as_float() for name in ("height_scale", "width_scale")]
            node.attributes["scales"] = ir.AttrFloat32s("scales", [1.0, 1.0, *scales])
            if node.attributes.get_string("mode") == "bilinear":
                node.attributes["mode"] = ir.AttrString("mode", "linear")
        for name in _DROPPED_ATTRIBUTES:
            node.attributes.pop(name, None)
    model.opset_imports[""] = 7


def _align(editor: Editor, node: ir.Node, axis: int) -> None:
    """Pad the second operand, which starts at `axis` of the first, so that both end at the same axis."""
    data, operand = inputs_of(node)
    if data.shape is None or operand.shape is None:
        raise ValueError(f"the ranks of the inputs of {name_of(node)} are unknown")
    axes = list(range(len(operand.shape), len(data.shape) - axis % max(len(data.shape), 1)))
    if axes:
        padded = editor.node("Unsqueeze", [operand], f"{operand.name}_aligned", operand.dtype, axes=axes)
        node.replace_input_with(1, editor.after(operand, padded))
