"""Recognises normalisations that an exporter has spelled out."""

from dataclasses import dataclass

import onnx_ir as ir

from orchestrator.graph.values import constant, inputs_of, op_of, scalar
from orchestrator.recipe.model import BlockKind

_BETWEEN = {"Sqrt", "Reciprocal", "Pow", "Add", "Sub", "Mul", "Div", "Max", "Clip", "Cast", "Expand", "Unsqueeze"}
_REDUCTIONS = {"ReduceMean", "ReduceSum", "ReduceL2", "ReduceSumSquare"}


@dataclass(frozen=True)
class Norm:
    kind: BlockKind
    source: ir.Value
    core: list[ir.Node]
    """From `source` to the normalised value, which is the last node's result."""
    affine: list[ir.Node]
    """The scale and the shift behind that."""


def match_norm(node: ir.Node) -> Norm | None:
    """The normalisation whose division (or product with a reciprocal) is `node`."""
    if op_of(node) not in ("Div", "Mul"):
        return None
    first, second = inputs_of(node)
    for data, divisor in [(first, second), (second, first)][: 1 if op_of(node) == "Div" else 2]:
        if (statistic := _statistic(divisor)) and (norm := _classify(node, data, statistic)):
            return norm
    return None


def reduced_axes(node: ir.Node) -> list[int] | None:
    """Sorted, and counted from the end where the rank is known."""
    given = constant(node.inputs[1]) if len(node.inputs) > 1 else node.attributes.get_ints("axes")
    if given is None:
        return None
    shape = inputs_of(node)[0].shape
    return sorted(int(axis) - (len(shape) if shape is not None and axis >= 0 else 0) for axis in given)


def affine_tail(value: ir.Value) -> list[ir.Node]:
    """The product with a constant and the sum with one that follow `value`, as far as they exist."""
    tail = []
    for op in ("Mul", "Add"):
        casts = []
        while op_of(user := only_user(value)) == "Cast" and user is not None:
            casts.append(user)
            value = user.outputs[0]
        if user is None or op_of(user) != op or not any(_is_weight(other) for other in inputs_of(user)):
            break
        tail += [*casts, user]
        value = user.outputs[0]
    return tail


def only_user(value: ir.Value) -> ir.Node | None:
    users = value.consumers()
    return users[0] if len(users) == 1 and not value.is_graph_output() else None


def _is_weight(value: ir.Value) -> bool:
    producer = value.producer()
    if producer is not None and op_of(producer) in ("Unsqueeze", "Reshape", "Cast"):
        return _is_weight(inputs_of(producer)[0])
    return value.is_initializer()


def _behind_casts(value: ir.Value, path: list[ir.Node]) -> ir.Value:
    while (node := value.producer()) is not None and op_of(node) == "Cast":
        path.append(node)
        value = inputs_of(node)[0]
    return value


def _statistic(value: ir.Value) -> list[ir.Node]:
    """The nodes from `value` back to a reduction, if a root is taken on the way."""
    path: list[ir.Node] = []
    while (node := value.producer()) is not None and len(path) < 10:
        path.append(node)
        if op_of(node) in _REDUCTIONS:
            rooted = any(op_of(n) in ("Sqrt", "ReduceL2") or _power(n) in (0.5, -0.5) for n in path)
            return path if rooted else []
        varying = [operand for operand in inputs_of(node) if not _is_weight(operand)]
        if op_of(node) not in _BETWEEN or not varying:
            break
        if op_of(node) == "Sub" and len(varying) == 2 and (mean_squared := varying[1].producer()) is not None:
            path.insert(0, mean_squared)  # the variance as E[x²] - E[x]²
        value = varying[0]
    return []


def _power(node: ir.Node) -> float | None:
    if op_of(node) == "Mul" and node.inputs[0] is node.inputs[1]:
        return 2
    return scalar(node.inputs[1]) if op_of(node) == "Pow" else None


def _uncentred(value: ir.Value, path: list[ir.Node]) -> ir.Value | None:
    """`x`, if `value` is `x - mean(x)`."""
    found: list[ir.Node] = []
    subtract = value.producer()
    if subtract is None or op_of(subtract) != "Sub":
        return None
    source, mean = (_behind_casts(operand, found) for operand in inputs_of(subtract))
    reduce = mean.producer()
    if reduce is None or op_of(reduce) != "ReduceMean" or _behind_casts(inputs_of(reduce)[0], found) is not source:
        return None
    path += [subtract, reduce, *found]
    return source


def _classify(divide: ir.Node, data: ir.Value, statistic: list[ir.Node]) -> Norm | None:
    reduce, path = statistic[-1], list(statistic)
    measured = _behind_casts(inputs_of(reduce)[0], path)
    if op_of(reduce) in ("ReduceMean", "ReduceSum"):
        square = measured.producer()
        if square is None or _power(square) != 2:
            return None
        path.append(square)
        measured = _behind_casts(inputs_of(square)[0], path)
    data = _behind_casts(data, path)
    centred = [_uncentred(value, path) for value in (data, measured)]
    source = centred[0] or data
    if source is not (centred[1] or measured):
        return None
    core, affine = [*dict.fromkeys(reversed(path)), divide], affine_tail(divide.outputs[0])
    if not any(centred):
        return Norm("rmsnorm" if op_of(reduce) == "ReduceMean" else "l2norm", source, core, affine)
    return Norm(_centred_kind(reduce, source, divide), source, core, affine)


def _centred_kind(reduce: ir.Node, source: ir.Value, divide: ir.Node) -> BlockKind:
    axes, shape = reduced_axes(reduce) or [], source.shape
    spatial = shape is not None and axes == list(range(2 - len(shape), 0))
    regrouped = op_of(source.producer()) == op_of(only_user(divide.outputs[0])) == "Reshape"
    if spatial and regrouped:
        return "groupnorm"
    return "instancenorm" if spatial and len(axes) > 1 else "layernorm"
