"""Recognises softmax attention and linear attention."""

from collections import deque
from collections.abc import Callable, Iterable, Set

import onnx_ir as ir

from orchestrator.graph.ops import RESHAPERS
from orchestrator.graph.values import behind, inputs_of, op_of

_ON_SCORES = RESHAPERS | {"Mul", "Div", "Add", "Sub", "Where", "Max", "Tanh", "Clip"}
_ON_WEIGHTS = RESHAPERS | {"Where", "Mul"}
_ON_RESULT = RESHAPERS | {"Slice", "Split", "Add", "Max", "Clip", "Reciprocal"}
_REACH = 8

Step = Callable[[ir.Node], Iterable[ir.Node]]


def match_attention(softmax: ir.Node) -> list[ir.Node]:
    """The nodes from the product of queries and keys to the product with the values, around a Softmax."""
    if op_of(softmax) != "Softmax":
        return []
    scores = _path(softmax, ir.Node.predecessors, _ON_SCORES, _multiplies_activations)
    mixing = _path(softmax, ir.Node.successors, _ON_WEIGHTS, lambda node: op_of(node) in ("MatMul", "Einsum"))
    return [*reversed(scores), softmax, *mixing] if scores and mixing else []


def match_linear_attention(summary: ir.Node) -> list[ir.Node]:
    """The nodes from the product of keys and values, through that with the queries, to the normalising division."""
    if not _multiplies_activations(summary):
        return []
    mixing = _path(summary, ir.Node.successors, RESHAPERS, _multiplies_activations)
    result = _path(mixing[-1], ir.Node.successors, _ON_RESULT, _normalises) if mixing else []
    if not result:
        return []
    divisor = [
        node
        for operand in result[-1].predecessors()
        for node in (operand, *_path(operand, ir.Node.predecessors, _ON_RESULT, _sums))
        if op_of(operand) in _ON_RESULT
    ]
    return list(dict.fromkeys([summary, *mixing, *divisor, *result]))


def _multiplies_activations(node: ir.Node) -> bool:
    return op_of(node) in ("MatMul", "Einsum") and len(node.inputs) == 2 and _no_constants(node)


def _normalises(node: ir.Node) -> bool:
    inverse = any(op_of(other) in ("Reciprocal", "Div") for other in node.predecessors())
    return (op_of(node) == "Div" or (op_of(node) == "Mul" and inverse)) and _no_constants(node)


def _sums(node: ir.Node) -> bool:
    return op_of(node) == "ReduceSum" or _multiplies_activations(node)


def _no_constants(node: ir.Node) -> bool:
    return not any(behind(value, RESHAPERS).is_initializer() for value in inputs_of(node))


def _path(start: ir.Node, step: Step, through: Set[str], goal: Callable[[ir.Node], bool]) -> list[ir.Node]:
    """The shortest way from `start`, which it leaves out, to a goal."""
    pending: deque[tuple[ir.Node, list[ir.Node]]] = deque([(start, [])])
    seen = {start}
    while pending:
        node, path = pending.popleft()
        for other in step(node):
            if goal(other):
                return [*path, other]
            if other not in seen and op_of(other) in through and len(path) < _REACH:
                seen.add(other)
                pending.append((other, [*path, other]))
    return []
