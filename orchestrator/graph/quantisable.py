"""Which nodes can run in INT8 or FP8."""

import onnx_ir as ir

from orchestrator.core.tensors import Precision
from orchestrator.graph.values import op_of


def quantisable(node: ir.Node, precision: Precision, static: set[ir.Node]) -> bool:
    """`static` holds the nodes that read only constants and shapes."""
    weighted = op_of(node) in ("Conv", "ConvTranspose", "MatMul", "Gemm") and node.inputs[1].is_initializer()
    return weighted and node not in static
