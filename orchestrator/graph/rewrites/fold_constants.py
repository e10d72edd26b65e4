"""Exporters compute sizes at run time that the graph in fact fixes, and leave nodes that change nothing.

TensorRT folds most of this itself, but what it leaves can keep its neighbours from fusing.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from orchestrator.graph.rewrites.layers import sizes
from orchestrator.graph.rewrites.rewrite import Rewrite
from orchestrator.graph.tidy import remove_unused
from orchestrator.graph.values import Editor, constant, inputs_of, op_of, read_tensor, rewire, scalar

_MANY = 200
_KEEP_VALUES = {"Reshape", "Expand", "Identity", "Squeeze", "Unsqueeze", "Flatten", "Tile", "Cast"}


class FoldConstants(Rewrite):
    """What no input changes is computed once, and nodes that change nothing are removed."""

    name = "fold_constants"
    example = """(float[2,6] x) => (float[2,6] y) {
        size = Shape(x)  same = Reshape(x, size)
        ones = ConstantOfShape<value = float[1] {1}>(size)  y = Add(same, ones) }"""
    whole_graph = True
    removes_sites = True

    def sites(self, model: ir.Model) -> list[ir.Node]:
        inner = [node for node in model.graph if not any(value.is_graph_output() for value in node.outputs)]
        return [node for node in inner if all(v.const_value is not None for v in node.outputs) or _is_idle(node)]

    def worth_a_build(self, sites: Sequence[ir.Node]) -> bool:
        return len(sites) >= _MANY

    def apply(self, model: ir.Model, sites: Sequence[ir.Node]) -> None:
        editor, gone = Editor(model), set(sites)
        for value in (value for node in sites for value in node.outputs):
            if value.const_value is None:
                node = value.producer()
                assert node is not None
                rewire(value, inputs_of(node)[0])
            elif not gone.issuperset(value.consumers()):
                tensor = ir.Tensor(np.array(read_tensor(value.const_value)), value.dtype)
                rewire(value, editor.constant(f"{value.name}_folded", tensor))
        remove_unused(model)


def _is_idle(node: ir.Node) -> bool:
    source = next(iter(inputs_of(node)), None)
    if source is None or source.shape is None or node.outputs[0].shape is None:
        return False
    if source.dtype != node.outputs[0].dtype or None in sizes(source) or sizes(source) != sizes(node.outputs[0]):
        return False
    if op_of(node) == "Pad":
        return len(node.inputs) > 1 and (pads := constant(node.inputs[1])) is not None and not pads.any()
    if op_of(node) == "Slice":
        return all((steps := constant(value)) is not None and (steps > 0).all() for value in node.inputs[4:] if value)
    return op_of(node) in _KEEP_VALUES or (op_of(node) in ("Mul", "Div") and scalar(node.inputs[1]) == 1)
