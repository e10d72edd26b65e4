"""Where values come from: constants and shapes alone, or the data."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from orchestrator.graph.ops import HEAVY, MOVERS, RANDOM, RESHAPERS, SHAPE_READERS
from orchestrator.graph.signature import Signature
from orchestrator.graph.support.operators import SIZE_INPUTS
from orchestrator.graph.values import behind, has_subgraphs, inputs_of, op_of, precision_of

_INDEXERS = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}
_INTEGER_ARITHMETIC = MOVERS | {
    *("Cast", "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "Clip"),
    *("CumSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "SplitToSequence", "SequenceAt"),
}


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


def rounded_arithmetic(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    """Float nodes whose results are rounded into a size or an index, where the least error can change it by one.

    Behind an index, that is the arithmetic since the last heavy node. Behind a size it is everything, because an
    output of another length is wrong as a whole; unless that would leave no heavy node to speed up.
    """
    found, behind_sizes = set[ir.Node](), set[ir.Node]()
    for node in nodes:
        op, inputs = op_of(node), list(enumerate(node.inputs))
        sizes = _floats_behind([value for at, value in inputs if value and at in SIZE_INPUTS.get(op, ())])
        indices = _floats_behind([value for at, value in inputs if value and at == 1 and op in _INDEXERS])
        _add_sources(sizes + indices, found, through_heavy=False)
        _add_sources(sizes, behind_sizes, through_heavy=True)
    if not behind_sizes >= {node for node in nodes if op_of(node) in HEAVY}:
        found |= behind_sizes
    # The same whole numbers are often added up into positions, and FP16 cannot count beyond 2048.
    counting = {node for node in found if op_of(node) in ("Ceil", "Floor", "Round")}
    for node in nodes:
        if op_of(node) in RESHAPERS | {"CumSum", "ReduceSum"} and inputs_of(node)[0].producer() in counting:
            counting.add(node)
    return found | counting


def _floats_behind(values: list[ir.Value]) -> list[ir.Value]:
    """The float tensors that these are, or that are cast to the integers which these are computed from."""
    floats, seen = [], set[ir.Value]()
    while values:
        value = values.pop()
        producer = value.producer()
        if value in seen or producer is None:
            continue
        seen.add(value)
        if precision_of(value):
            floats.append(value)
        elif op_of(producer) in _INTEGER_ARITHMETIC or (op_of(producer) == "TopK" and value is producer.outputs[0]):
            values += inputs_of(producer)
    return floats


def _add_sources(values: Sequence[ir.Value], found: set[ir.Node], *, through_heavy: bool) -> None:
    pending = list(values)
    while pending:
        node = pending.pop().producer()
        if node is None or node in found or has_subgraphs(node) or (op_of(node) in HEAVY and not through_heavy):
            continue
        found.add(node)
        pending += filter(precision_of, inputs_of(node))
