"""Tensors that leave FP16's range, or come close, and the nodes that must be FP32 to hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from orchestrator.core.findings import Finding, Severity, listing
from orchestrator.graph.emulation.ranges import Extreme, Ranges
from orchestrator.graph.ops import MOVERS
from orchestrator.graph.plan import Choice, Plan
from orchestrator.graph.precision.constants import FP16_MAX, FP16_TINY
from orchestrator.graph.signature import moves_only
from orchestrator.graph.values import has_subgraphs, inputs_of, name_of, op_of, precision_of, scalar, subgraphs
from orchestrator.search.units import Raised, Units

HEADROOM = 2.0
"""A tensor within this factor of FP16's limit is unsafe: other inputs will differ from the samples."""
_LEAST_DIVISOR = 1 / FP16_MAX  # TensorRT may multiply by the reciprocal
_LEAST_RADICAND = 2.0**-20
_MERGERS = {"Add", "Max", "Clip", "ReduceMean", "ReduceSum", "ReduceMax"}
_KEEP_SMALL = MOVERS | _MERGERS | {"Sqrt", "Abs"}


@dataclass(frozen=True)
class Hazard:
    code: Literal["overflow", "underflow", "low-headroom"]
    tensor: str
    extreme: Extreme
    nodes: list[ir.Node]
    """Where it starts, then the other nodes that hold or read the value."""

    def protection(self, units: Units) -> Raised:
        verb = "falls to" if self.code == "underflow" else "reaches"
        reason = f"{self.code}: {self.tensor} {verb} {self.extreme.value:.3g}"
        # Control flow has to pass the value on, but the rest of its body is not at risk.
        plain = [node for node in self.nodes if not has_subgraphs(node)]
        whole = units.to_fp32(dict.fromkeys(filter(None, map(units.of, plain))), reason)
        # A node that only moves values follows the nodes around it, unless the value starts there.
        loose = [node for node in self.nodes if units.of(node) is None and node not in units.planner.overrides]
        starts = [node for node in loose if node is self.nodes[0] or node.graph is not units.planner.model.graph]
        starts += [node for node in self.nodes if has_subgraphs(node) and node not in units.planner.overrides]
        return whole | {name_of(node): Choice(precision="fp32", origin="search", reason=reason) for node in starts}

    def finding(self, severity: Severity) -> Finding:
        names = [name_of(node) for node in self.nodes]
        value, sample = self.extreme.value, self.extreme.sample
        limit = FP16_TINY if self.code == "underflow" else FP16_MAX
        what = {
            "overflow": f"reaches {value:.4g} on {sample}, beyond FP16's limit of {limit:g}",
            "low-headroom": f"reaches {value:.5g} on {sample}, {abs(value) / limit:.1%} of FP16's limit of {limit:g}",
            "underflow": f"falls to {value:.3g} on {sample}, below FP16's least normal number, {limit:.3g}, "
            "on its way to a division or a logarithm",
        }[self.code]
        return Finding(
            code=self.code,
            severity=severity,
            nodes=names,
            message=f"{self.tensor} (at {names[0]}) {what}.",
            fix=f"Keep {listing(names)} in FP32.",
            tensor=self.tensor,
            value=value,
            limit=limit,
            sample=sample,
        )


def watched_tensors(model: ir.Model) -> set[str]:
    """The tensors whose smallest values matter."""
    return {name_of(value) for node in model.graph.all_nodes() for value in _delicate_chain(node)}


def find_hazards(units: Units, plan: Plan, ranges: Ranges) -> list[Hazard]:
    """In graph order. A hazard that grows out of an earlier one is part of that one."""
    hazards = [*_too_large(units, plan, ranges), *_too_small(units, plan, ranges)]
    order = {node: index for index, node in enumerate(_bodies_first(units.planner.model.graph))}
    return sorted(hazards, key=lambda hazard: (hazard.code == "low-headroom", order[hazard.nodes[0]]))


def _bodies_first(graph: ir.Graph) -> Iterator[ir.Node]:
    """The order in which nodes finish."""
    for node in graph:
        for body in subgraphs(node):
            yield from _bodies_first(body)
        yield node


def _is_fp16(plan: Plan, node: ir.Node) -> bool:
    return name_of(node) in plan.nodes and plan.float_type(name_of(node)) == "fp16"


def _too_large(units: Units, plan: Plan, ranges: Ranges) -> list[Hazard]:
    clamped = [outlier for outlier in units.planner.outliers if name_of(outlier.node) in plan.clamps]
    masked = {node for outlier in clamped for node in outlier.reach}
    hazards: list[Hazard] = []
    owner: dict[ir.Node, Hazard] = {}
    graph = units.planner.model.graph
    for value in (*graph.inputs, *(value for node in _bodies_first(graph) for value in node.outputs)):
        node = value.producer()
        peak = (ranges.high.get if node in masked else ranges.peak)(name_of(value))
        if peak is None or abs(peak.value) * HEADROOM <= FP16_MAX or _inside_fusion(plan, node):
            continue
        if node in masked and peak.value < 0:
            continue
        holders = [
            holder for holder in ([node] if node else []) + units.readers(value) if holder in units.planner.signatures
        ]
        if not any(_is_fp16(plan, holder) for holder in holders) or (node and _copies_hazard(node, hazards)):
            continue
        code: Literal["overflow", "low-headroom"] = "overflow" if abs(peak.value) > FP16_MAX else "low-headroom"
        hazard = owner.get(node) if node else None
        if hazard is None or (hazard.code, code) == ("low-headroom", "overflow"):
            hazard = Hazard(code, name_of(value), peak, [])
            hazards.append(hazard)
        hazard.nodes.extend(holder for holder in holders if owner.get(holder) is not hazard)
        owner |= dict.fromkeys(holders, hazard)
    return hazards


def _copies_hazard(node: ir.Node, hazards: list[Hazard]) -> bool:
    """Such a node's readers are already counted among those of the value that it copies."""
    sources = [value for value in inputs_of(node) if precision_of(value)]
    return moves_only(node) and bool(hazards) and bool(sources) and not any(v.is_initializer() for v in sources)


def _inside_fusion(plan: Plan, node: ir.Node | None) -> bool:
    return node is not None and plan.fused.get(name_of(node), name_of(node)) != name_of(node)


def _too_small(units: Units, plan: Plan, ranges: Ranges) -> Iterator[Hazard]:
    for node in units.planner.model.graph.all_nodes():
        chain = [(value, ranges.least.get(name_of(value))) for value in _delicate_chain(node)]
        small = [(value, least) for value, least in chain if least is not None and least.value < FP16_TINY]
        values = [value for value, _ in chain]
        # Small terms do no harm to a sum that is not small itself.
        sums = [index for index, value in enumerate(values) if op_of(value.producer()) in _MERGERS]
        decisive = values[: sums[0] + 1] if sums else values
        if name_of(node) in plan.fused or not any(v in decisive and least.value < _floor(v) for v, least in small):
            continue
        origin, least = small[-1]
        makers = [value.producer() for value in reversed(values[: values.index(origin) + 1])]
        nodes = [maker for maker in (*makers, node) if maker in units.planner.signatures and maker is not None]
        if any(_is_fp16(plan, member) for member in nodes):
            yield Hazard("underflow", name_of(origin), least, nodes)


def _floor(value: ir.Value) -> float:
    return _LEAST_DIVISOR if any(_delicate_input(user) is value for user in value.consumers()) else _LEAST_RADICAND


def _delicate_input(node: ir.Node) -> ir.Value | None:
    """The input that a node divides by or takes the logarithm of."""
    if op_of(node) == "Div":
        return node.inputs[1]
    inverts = op_of(node) == "Pow" and (scalar(node.inputs[1]) or 0) < 0
    return node.inputs[0] if inverts or op_of(node) in ("Log", "Reciprocal") else None


def _delicate_chain(node: ir.Node) -> list[ir.Value]:
    """From such an input back to where its small values are made."""
    value, chain = _delicate_input(node), []
    while value is not None and precision_of(value) and not value.is_initializer():
        chain.append(value)
        maker = value.producer()
        varying = [operand for operand in inputs_of(maker) if not operand.is_initializer()] if maker else []
        floats = list(dict.fromkeys(filter(precision_of, varying)))
        root = op_of(maker) == "Pow" and maker is not None and scalar(maker.inputs[1]) == 0.5
        value = floats[0] if len(floats) == 1 and (root or op_of(maker) in _KEEP_SMALL) else None
    return chain
