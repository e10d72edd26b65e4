"""Types for the nodes that only move or compare values: as low as possible without losing a digit that is needed."""

from collections.abc import Callable, Iterable, Mapping

import onnx_ir as ir

from orchestrator.core.tensors import Precision
from orchestrator.graph.ops import SHAPE_READERS
from orchestrator.graph.precision.constants import is_exact
from orchestrator.graph.signature import Signature, fill_value
from orchestrator.graph.values import constant, inputs_of, op_of, precision_of


def follow(
    signatures: Mapping[ir.Node, Signature],
    settled: Mapping[ir.Node, Precision],
    boundary: Mapping[ir.Value, Precision],
    fallback: Precision,
) -> dict[ir.Node, Precision]:
    """Decide every node that is not `settled`. `boundary` has the types of the model's inputs and outputs.

    A node is FP32 only if FP32 values reach it and a reader behind it wants them so.
    """
    demands = _demands(signatures, settled, boundary)
    types = dict(settled)

    def supply(value: ir.Value) -> Precision | None:
        producer = value.producer()
        if producer is not None and producer in signatures and value.index() in signatures[producer].outputs:
            return types[producer]
        if value.is_graph_input():
            return boundary.get(value) or precision_of(value)
        return None if is_exact(constant(value)) else precision_of(value)

    for node, signature in signatures.items():
        if node in settled:
            continue
        operands = [value for index, value in enumerate(node.inputs) if value and index in signature.inputs]
        if not signature.outputs:
            offered = _join(supply(value) for value in operands if not value.is_initializer())
            wanted = offered or signature.native
        else:
            offered = _join(map(supply, operands)) if operands else _offered_by_source(node, supply)
            wanted = offered if offered in ("fp16", "bf16") else demands[node] or offered or fallback
        types[node] = wanted if wanted in signature.allowed else signature.native
    return {node: precision for node, precision in types.items() if node not in settled}


def _offered_by_source(node: ir.Node, supply: Callable[[ir.Value], Precision | None]) -> Precision | None:
    """For a Cast or a ConstantOfShape, which make floats of their own."""
    if fill_value(node) is not None:
        return None
    source = inputs_of(node)[0]
    return supply(source) if precision_of(source) else None


def _demands(
    signatures: Mapping[ir.Node, Signature],
    settled: Mapping[ir.Node, Precision],
    boundary: Mapping[ir.Value, Precision],
) -> dict[ir.Node, Precision | None]:
    demands: dict[ir.Node, Precision | None] = {}

    def wanted_by(user: ir.Node, index: int) -> Precision | None:
        if op_of(user) in SHAPE_READERS:
            return None
        signature = signatures.get(user)
        if signature is None or (index not in signature.inputs and op_of(user) != "Cast"):
            return precision_of(user.inputs[index])
        if user in settled:
            return settled[user]
        return demands[user] if signature.outputs else "fp32"

    for node in reversed(list(signatures)):
        if node not in settled:
            results = [node.outputs[index] for index in signatures[node].outputs]
            as_outputs = [boundary.get(value) or precision_of(value) for value in results if value.is_graph_output()]
            demands[node] = _join([*as_outputs, *(wanted_by(*use) for value in results for use in value.uses())])
    return demands


def _join(precisions: Iterable[Precision | None]) -> Precision | None:
    """The narrowest type that holds them all."""
    distinct = set(precisions) - {None}
    return "fp32" if len(distinct) > 1 else next(iter(distinct), None)
