"""Where values come from: constants and shapes alone, or the data."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from orchestrator.graph.ops import HEAVY, RANDOM, RESHAPERS, SHAPE_READERS
from orchestrator.graph.signature import Signature
from orchestrator.graph.values import behind, has_subgraphs, inputs_of, op_of, precision_of


def static_nodes(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    """Nodes that read only constants and shapes. For fixed shapes, TensorRT computes them while building."""
    static: set[ir.Node] = set()
    for node in nodes:
        known = all(value.is_initializer() or value.producer() in static for value in inputs_of(node))
        if op_of(node) in SHAPE_READERS or (known and op_of(node) not in RANDOM and not has_subgraphs(node)):
            static.add(node)
    return static


def learned_nodes(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    """Heavy nodes and all that is computed from their values."""
    learned: set[ir.Node] = set()
    for node in nodes:
        downstream = op_of(node) not in SHAPE_READERS and any(other in learned for other in node.predecessors())
        if downstream or op_of(node) in HEAVY or has_subgraphs(node):
            learned.add(node)
    return learned


def reads_quantised(node: ir.Node) -> bool:
    """Whether the model's own Q/DQ pairs feed both factors of a heavy node."""
    factors = inputs_of(node)[:2] if op_of(node) in HEAVY else []
    return bool(factors) and all(op_of(behind(v, RESHAPERS).producer()) == "DequantizeLinear" for v in factors)


def index_arithmetic(signatures: Mapping[ir.Node, Signature], learned: set[ir.Node]) -> set[ir.Node]:
    """Float nodes whose results become sizes, indices or scales. FP16 cannot count beyond 2048."""
    pending: list[ir.Value] = []
    for node, signature in signatures.items():
        dtype = node.outputs[0].dtype
        if op_of(node) == "Cast" and dtype in (ir.DataType.INT32, ir.DataType.INT64):
            pending += inputs_of(node)
        elif op_of(node) in ("Resize", "Upsample", "Range", "OneHot"):
            pending += [value for index, value in enumerate(node.inputs) if value and index not in signature.inputs]
    found: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        producer = value.producer()
        if precision_of(value) and producer is not None and producer not in found and producer not in learned:
            found.add(producer)
            pending += inputs_of(producer)
    return found
