"""Says which of a quantised model's layers lose their INT8 kernels to the repairs."""

import onnx_ir as ir

from orchestrator.core.findings import Finding, listing
from orchestrator.graph.dataflow import reads_quantised
from orchestrator.graph.values import ORIGIN, name_of

_ON_INTEGERS = {"QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger", "ConvInteger", "QAttention"}
_ON_INTEGERS |= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "DynamicQuantizeLSTM"}


def quantised_layers(model: ir.Model) -> list[str]:
    layers = (node for node in model.graph.all_nodes() if node.op_type in _ON_INTEGERS or reads_quantised(node))
    return [node.metadata_props.get(ORIGIN) or name_of(node) for node in layers]


def lost_kernels(before: list[str], repaired: ir.Model) -> list[Finding]:
    kept = set(quantised_layers(repaired))
    if not (lost := [name for name in before if name not in kept]):
        return []
    message = f"{len(lost)} of {len(before)} quantised layers run in floats, with the same rounding: {listing(lost)}."
    fix = "For INT8 kernels, start from the float model with `precision.default: int8`, or quantise symmetrically."
    return [Finding(code="int8-kernels-lost", message=message, fix=fix, nodes=lost)]
