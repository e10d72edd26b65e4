"""Constants that FP16 cannot hold, and what their role allows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from orchestrator.core.findings import Finding, listing
from orchestrator.graph.ops import MOVERS, SHAPE_READERS
from orchestrator.graph.signature import Signature, fill_value
from orchestrator.graph.values import constant, name_of, op_of, pieces, precision_of

FP16_MAX = 65504.0
FP16_TINY = 2.0**-14
"""The least normal number. Below it digits are lost, and its reciprocal soon overflows."""
MASK_LIMIT = FP16_MAX / 2
"""Leaves room to add a score or a second mask without reaching infinity."""

_VANISHES = 2.0**-21  # fewer than four significant bits are left
_LOW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_CARRY_MASKS = MOVERS | {"Add", "Sub", "Mul", "Min", "Max", "Sum"}
_IGNORE_MASKED = {"Softmax", "Sigmoid", "Exp", "ReduceMax", "ArgMax", "MaxPool", "Attention"}
_ON_EPSILONS = {"Sqrt", "Reciprocal", "Pow", "Min", "Max", "Clip"}
_CARRY_EPSILONS = _ON_EPSILONS | {"Expand", "Reshape", "Unsqueeze", "Concat", "Cast"}
_BOUNDS = {("Clip", 1, False), ("Clip", 2, True)} | {(op, i, op == "Min") for op in ("Min", "Max") for i in (0, 1)}
"""Operator, input and whether the value is positive: limits that no FP16 value can reach."""
_FATES = {
    "mask": "a mask, which works as well when cut to FP16's range",
    "bound": "a bound that no FP16 value reaches, so it is cut to FP16's range",
    "large": "too large for FP16, so the nodes that read it stay in FP32",
    "small": "too small for FP16, so the nodes that depend on it stay in FP32",
    "lost": "outside FP16's range, and lost because an override makes its node FP16",
}
_REACH = 32  # keeps the walks from all constants of a long chain linear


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

    def meets(self, nodes: Set[ir.Node]) -> bool:
        """Whether one of these nodes reads the value, here or further on."""
        return self.node in nodes or any(user in nodes for node in self.reach for user in node.successors())


def find_outliers(
    signatures: Mapping[ir.Node, Signature], learned: Set[ir.Node], static: Set[ir.Node] = frozenset()
) -> list[Outlier]:
    peaks: dict[str, float] = {}
    outliers = []
    for node, signature in signatures.items():
        for name, tensor in _constants(node, signature):
            peak = peaks[name] = peaks[name] if name in peaks else _peak(tensor)
            if abs(peak) > FP16_MAX:
                outliers.append(_large(node, name, peak, learned, static))
            elif 0 < abs(peak) < _VANISHES and tensor.size == 1:
                outliers.append(Outlier(node, name, peak, "small", _guarded(node)))
    return outliers


def outlier_findings(outliers: Sequence[Outlier], in_fp16: Set[ir.Node]) -> list[Finding]:
    """One finding for each value and its fate."""
    alike: dict[tuple[str, float], list[Outlier]] = defaultdict(list)
    for outlier in outliers:
        lost = not outlier.clamp and outlier.node in in_fp16
        alike["lost" if lost else outlier.role, outlier.value].append(outlier)
    findings = []
    for (fate, value), group in alike.items():
        nodes = [name_of(outlier.node) for outlier in group]
        findings.append(
            Finding(
                code="constant-clamped" if group[0].clamp else "constant-out-of-range",
                severity="warning" if fate == "lost" else "info",
                nodes=nodes,
                message=f"The constant {value:.3g} in {listing(nodes, 2)} is {_FATES[fate]}.",
                tensor=group[0].tensor,
                value=value,
            )
        )
    return findings


def is_exact(array: NDArray[Any] | None) -> bool:
    """Whether every low type holds these values as they are."""
    if array is None:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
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
    peak = 0.0
    for piece in pieces(tensor):
        array = piece.astype(np.float32, copy=False)
        ends = array.min(), array.max()
        if not np.isfinite(ends).all():
            finite = np.isfinite(array)
            ends = array.min(initial=0, where=finite), array.max(initial=0, where=finite)
        peak = max(peak, *map(float, ends), key=abs)
    return peak


def _large(node: ir.Node, name: str, peak: float, learned: Set[ir.Node], static: Set[ir.Node]) -> Outlier:
    position = next((index for index, value in enumerate(node.inputs) if value and value.name == name), None)
    single = position is not None and constant(node.inputs[position], 1) is not None
    if single and (op_of(node), position, peak > 0) in _BOUNDS:
        return Outlier(node, name, peak, "bound", [])
    way = _mask_way(node)
    if op_of(node) == "Mul":  # of an indicator, to be added to scores. A factor on the scores is a temperature.
        masks = node not in learned and any(op_of(other) in ("Add", "Sub") for other in way)
    elif op_of(node) in ("Add", "Sub"):  # one number for all scores hides none of them
        masks = not single and (peak > 0) == (op_of(node) == "Sub" and position == 1)
    else:
        masks = peak < 0
    if way and masks:
        return Outlier(node, name, peak, "mask", way)
    readers = _walk(node, lambda other: op_of(other) in MOVERS or (other in static and op_of(other) in _CARRY_MASKS))
    return Outlier(node, name, peak, "large", list(readers))


def _mask_way(start: ir.Node) -> list[ir.Node]:
    """The nodes that carry the value, if every way ends where "very negative" is all that counts."""
    reached = _walk(start, lambda node: op_of(node) in _CARRY_MASKS)
    for node, passed in reached.items():
        if any(value.is_graph_output() for value in node.outputs) if passed else op_of(node) not in _IGNORE_MASKED:
            return []
    return [node for node, passed in reached.items() if passed]


def _guarded(start: ir.Node) -> list[ir.Node]:
    """An epsilon only works if it stays in FP32 up to the division or logarithm that it guards."""
    reached = _walk(start, lambda node: node is start or op_of(node) in _CARRY_EPSILONS)
    return [node for node, passed in reached.items() if passed or op_of(node) in ("Div", "Log", "Mul")]


def _walk(start: ir.Node, passes_on: Callable[[ir.Node], bool]) -> dict[ir.Node, bool]:
    """The nodes that a value reaches from `start`, and for each whether it went on from there."""
    reached, front = {start: False}, [start]
    for _ in range(_REACH):
        carriers = [node for node in front if passes_on(node)]
        users = (user for node in carriers for user in node.successors() if op_of(user) not in SHAPE_READERS)
        front = [user for user in dict.fromkeys(users) if user not in reached]
        reached |= dict.fromkeys(carriers, True) | dict.fromkeys(front, False)
        if not front:
            break
    return reached
