"""Constants that FP16 cannot hold, and what their role allows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.graph.ops import MOVERS, SHAPE_READERS
from orchestrator.graph.signature import Signature, fill_value
from orchestrator.graph.values import constant, inputs_of, name_of, op_of, precision_of, read_tensor

FP16_MAX = 65504.0
FP16_TINY = 2.0**-14
"""The least normal number. Below it digits are lost, and its reciprocal soon overflows."""
MASK_LIMIT = FP16_MAX / 2
"""Leaves room to add a score or a second mask without reaching infinity."""

_VANISHES = 2.0**-21  # fewer than four significant bits are left
_LOW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_CARRY_MASKS = MOVERS | {"Add", "Sub", "Mul", "Min", "Max"}
_IGNORE_MASKED = {"Softmax", "Sigmoid", "Exp", "ReduceMax", "ArgMax", "MaxPool", "Attention"}
_CARRY_EPSILONS = {"Sqrt", "Reciprocal", "Pow", "Max", "Clip", "Expand", "Reshape", "Unsqueeze", "Cast"}


@dataclass(frozen=True)
class Outlier:
    node: ir.Node
    tensor: str
    value: float
    role: Literal["mask", "bound", "large", "small"]
    reach: list[ir.Node]
    """A mask's way to the nodes that ignore it; otherwise the nodes that need FP32 if the value is to survive."""

    @property
    def clamp(self) -> float | None:
        return {"mask": MASK_LIMIT, "bound": FP16_MAX}.get(self.role)


def find_outliers(signatures: Mapping[ir.Node, Signature], learned: set[ir.Node]) -> list[Outlier]:
    peaks: dict[int, float] = {}
    outliers = []
    for node, signature in signatures.items():
        for name, tensor in _constants(node, signature):
            if id(tensor) not in peaks or op_of(node) == "ConstantOfShape":
                peaks[id(tensor)] = _peak(tensor)
            peak = peaks[id(tensor)]
            if abs(peak) > FP16_MAX:
                outliers.append(_large(node, name, peak, learned))
            elif 0 < abs(peak) < _VANISHES and tensor.size == 1:
                outliers.append(Outlier(node, name, peak, "small", _guarded(node)))
    return outliers


def is_exact(array: NDArray[Any] | None) -> bool:
    """Whether every low type holds these values as they are."""
    if array is None:
        return False
    with np.errstate(over="ignore"):
        return all((array.astype(t.numpy()).astype(array.dtype) == array).all() for t in _LOW)


def _constants(node: ir.Node, signature: Signature) -> Iterator[tuple[str, ir.TensorProtocol]]:
    if (fill := fill_value(node)) is not None:
        yield name_of(node.outputs[0]), fill
    for index, value in enumerate(node.inputs):
        lowered = index in signature.inputs or (op_of(node) == "Cast" and precision_of(value))
        if lowered and value is not None and value.const_value is not None and op_of(node) not in SHAPE_READERS:
            yield name_of(value), value.const_value


def _peak(tensor: ir.TensorProtocol) -> float:
    """The finite value that lies furthest from zero."""
    array = read_tensor(tensor).astype(np.float32, copy=False)
    ends = array.min(initial=0), array.max(initial=0)
    if not np.isfinite(ends).all():
        finite = np.isfinite(array)
        ends = array.min(initial=0, where=finite), array.max(initial=0, where=finite)
    return float(max(ends, key=abs))


def _large(node: ir.Node, name: str, peak: float, learned: set[ir.Node]) -> Outlier:
    if _only_bounds(node, name, peak):
        return Outlier(node, name, peak, "bound", [])
    # A factor on activations is a temperature. One on an indicator, or a term that lowers a score, is a mask.
    masks = node not in learned if op_of(node) == "Mul" else (peak < 0) != (op_of(node) == "Sub")
    if masks and (way := _mask_way(node)):
        return Outlier(node, name, peak, "mask", way)
    return Outlier(node, name, peak, "large", _first_readers(node))


def _only_bounds(node: ir.Node, name: str, peak: float) -> bool:
    """A limit that no FP16 value can reach."""
    bound = next((value for value in inputs_of(node) if value.name == name), None)
    if constant(bound, 1) is None:
        return False
    if op_of(node) == "Clip":
        return list(node.inputs).index(bound) == (2 if peak > 0 else 1)
    return op_of(node) == ("Min" if peak > 0 else "Max")


def _mask_way(start: ir.Node) -> list[ir.Node]:
    """The nodes that carry the value, if every way ends where "very negative" is all that counts."""
    way, pending = {start: None}, [start]
    while pending:
        node = pending.pop()
        if op_of(node) not in _CARRY_MASKS or any(value.is_graph_output() for value in node.outputs):
            return []
        for user in node.successors():
            if user not in way and op_of(user) not in _IGNORE_MASKED | SHAPE_READERS:
                way[user] = None
                pending.append(user)
    return list(way)


def _first_readers(start: ir.Node) -> list[ir.Node]:
    """`start` and, where that only copies the value, the nodes up to those that compute with it."""
    found, pending = {start: None}, [start]
    while pending:
        node = pending.pop()
        if op_of(node) in MOVERS:
            fresh = [user for user in node.successors() if user not in found]
            found |= dict.fromkeys(fresh)
            pending += fresh
    return list(found)


def _guarded(start: ir.Node) -> list[ir.Node]:
    """An epsilon only works if it stays in FP32 up to the division or logarithm that it guards."""
    found, pending = {start: None}, [start]
    while pending:
        for user in pending.pop().successors():
            if user not in found and op_of(user) in _CARRY_EPSILONS | {"Div", "Log", "Mul"}:
                found[user] = None
                pending += [user] if op_of(user) in _CARRY_EPSILONS else []
    return list(found)
