"""Writes a narrow matrix product as a Mul and a ReduceSum.

With one or two rows or columns, a product leaves tensor cores idle, is padded to fit them, and has its FP32 inputs
rounded to TF32. Spelled out, it is exact and fuses with its neighbours.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from orchestrator.graph.values import Editor, inputs_of, name_of

UNROLL_OPSET = 13


def unroll_products(model: ir.Model, names: Collection[str]) -> None:
    """`names` are MatMul nodes whose inputs both have two or more dimensions. Each name goes to its ReduceSum."""
    editor = Editor(model)
    axes = {axis: editor.constant("axis", np.array([axis], np.int64)) for axis in (-1, -2, -3)}
    for node in [node for node in model.graph if name_of(node) in names]:
        (left, right), dtype = inputs_of(node), node.outputs[0].dtype
        rows = editor.node("Unsqueeze", [left, axes[-1]], f"{node.name}_left", dtype)
        columns = editor.node("Unsqueeze", [right, axes[-3]], f"{node.name}_right", dtype)
        terms = editor.node("Mul", [rows.outputs[0], columns.outputs[0]], f"{node.name}_terms", dtype)
        model.graph.insert_before(node, [rows, columns, terms])
        node.op_type = "ReduceSum"
        node.replace_input_with(0, terms.outputs[0])
        node.replace_input_with(1, axes[-2])
        node.attributes["keepdims"] = ir.AttrInt64("keepdims", 0)
