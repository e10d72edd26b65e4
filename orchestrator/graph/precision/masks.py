"""Weak typing: masks that a model casts to floats.

With FP16 allowed, TensorRT 8.5's builder aborts where it fuses such a Cast into the end of a product's kernel. It takes
a Where there, and a Cast that gives a product one of its factors.
"""

import numpy as np
import onnx_ir as ir

from orchestrator.graph.dataflow import static_nodes
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.values import Editor, inputs_of, op_of, precision_of


def select_masks(model: ir.Model) -> None:
    """A Cast from bool to a float becomes a Where between 1 and 0. It keeps its name, and so its pin."""
    nodes = list(model.graph.all_nodes())
    if not any(op_of(node) in HEAVY for node in nodes):
        return
    editor, static = Editor(model), static_nodes(nodes)
    for node in nodes:
        if op_of(node) != "Cast" or node in static:  # Sizes may be computed from those, which a Where would end.
            continue
        mask, result = inputs_of(node)[0], node.outputs[0]
        if mask.dtype != ir.DataType.BOOL or result.dtype is None or not precision_of(result):
            continue
        if not result.is_graph_output() and all(op_of(reader) in HEAVY for reader in result.consumers()):
            continue
        sizes = [1] * len(mask.shape or ())
        node.op_type = "Where"
        node.attributes.clear()
        node.resize_inputs(3)
        for index, number in ((1, 1), (2, 0)):
            values = np.full(sizes, number, result.dtype.numpy())
            node.replace_input_with(index, editor.constant(f"{result.name}_{number}", values))
