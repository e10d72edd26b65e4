"""Finds the tensors that leave FP16's range or come close, and the nodes that must be FP32 to hold them."""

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
from orchestrator.graph.values import behind, has_subgraphs, inputs_of, name_of, op_of, precision_of, scalar, subgraphs
from orchestrator.search.units import Raised, Units

HazardCode = Literal["overflow", "underflow", "low-headroom"]

HEADROOM = 2.0
"""A tensor within this factor of FP16's limit is unsafe: other inputs will differ from the samples."""
_LEAST_DIVISOR = 1 / FP16_MAX
"""TensorRT may multiply by the reciprocal of a divisor, which then has to fit FP16."""
_LEAST_RADICAND = 2.0**-20
"""The limit for a value that reaches the division only through other nodes, such as a variance before its Sqrt."""
_MERGING_OPS = {"Add", "Max", "Clip", "ReduceMean", "ReduceSum", "ReduceMax"}
"""Their result can be large though some of their terms are small."""
_OPS_THAT_KEEP_SMALL = MOVERS | _MERGING_OPS | {"Sqrt", "Abs", "Min"}
"""Where their result is small, so was their input."""


@dataclass(frozen=True)
class Hazard:
    """One tensor whose values FP16 cannot safely hold."""

    code: HazardCode
    tensor: str
    extreme: Extreme
    nodes: list[ir.Node]
    """The node where it starts, then the others that hold or read the value."""

    def protection(self, units: Units) -> Raised:
        """The nodes to put in FP32, so that the value is never stored in FP16."""
        verb = "falls to" if self.code == "underflow" else "reaches"
        reason = f"{self.code}: {self.tensor} {verb} {self.extreme.value:.3g}"
        computing = [node for node in self.nodes if not has_subgraphs(node)]
        raised = units.to_fp32(units.holding(computing), reason)

        planner, fp32 = units.planner, Choice(precision="fp32", origin="search", reason=reason)
        free = [node for node in self.nodes if node not in planner.overrides]
        # A node without a unit takes its neighbours' type, unless the value starts there or it lies inside a body.
        for node in free:
            if units.of(node) is None and (node is self.nodes[0] or node.graph is not planner.model.graph):
                raised[name_of(node)] = fp32
        # Control flow has to pass the value on, but the rest of its body is not at risk.
        for node in filter(has_subgraphs, free):
            raised[name_of(node)] = fp32
        return raised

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
    """The tensors whose smallest magnitudes have to be measured, since they lead to a division or a logarithm."""
    return {name_of(value) for node in model.graph.all_nodes() for value in _divisor_chain(node)}


def find_hazards(units: Units, plan: Plan, ranges: Ranges) -> list[Hazard]:
    """The hazards that `plan` leaves in FP16: overflow and underflow in graph order, then low headroom.

    A hazard that grows out of an earlier one is part of that one.
    """
    hazards = [*_too_large(units, plan, ranges), *_too_small(units, plan, ranges)]
    order = {node: index for index, node in enumerate(_bodies_first(units.planner.model.graph))}
    return sorted(hazards, key=lambda hazard: (hazard.code == "low-headroom", order[hazard.nodes[0]]))


def _bodies_first(graph: ir.Graph) -> Iterator[ir.Node]:
    """Every node in the order in which they finish, so a control-flow node follows its bodies."""
    for node in graph:
        for body in subgraphs(node):
            yield from _bodies_first(body)
        yield node


def _is_fp16(plan: Plan, node: ir.Node) -> bool:
    return name_of(node) in plan.nodes and plan.float_type(name_of(node)) == "fp16"


def _too_large(units: Units, plan: Plan, ranges: Ranges) -> list[Hazard]:
    hazards: list[Hazard] = []
    hazard_of: dict[ir.Node, Hazard] = {}
    for value, peak in _large_tensors(units, plan, ranges):
        producer = value.producer()
        holders = [node for node in (producer, *units.readers(value)) if node and node in units.planner.signatures]
        if not any(_is_fp16(plan, holder) for holder in holders):
            continue
        if hazards and producer and _only_copies(producer):
            continue  # Its readers were counted among those of the value that it copies.

        code: HazardCode = "overflow" if abs(peak.value) > FP16_MAX else "low-headroom"
        hazard = hazard_of.get(producer) if producer else None
        if hazard is None or (hazard.code == "low-headroom" and code == "overflow"):
            hazard = Hazard(code, name_of(value), peak, [])
            hazards.append(hazard)
        hazard.nodes.extend(holder for holder in holders if hazard_of.get(holder) is not hazard)
        hazard_of |= dict.fromkeys(holders, hazard)
    return hazards


def _large_tensors(units: Units, plan: Plan, ranges: Ranges) -> Iterator[tuple[ir.Value, Extreme]]:
    """The tensors that the engine stores and that lack headroom in FP16, each with its peak."""
    masked: set[ir.Node] = set()
    for outlier in units.planner.outliers:
        if name_of(outlier.node) in plan.clamps:
            masked.update(outlier.reach)

    graph = units.planner.model.graph
    results = [value for node in _bodies_first(graph) for value in node.outputs]
    for value in (*graph.inputs, *results):
        producer = value.producer()
        if _is_inside_fusion(plan, producer):
            continue
        if producer in masked:  # A mask's large negative constant is clamped, so only positive values can overflow.
            peak = ranges.high.get(name_of(value))
            magnitude = peak.value if peak else 0.0
        else:
            peak = ranges.peak(name_of(value))
            magnitude = abs(peak.value) if peak else 0.0
        if peak is None or magnitude * HEADROOM <= FP16_MAX:
            continue
        yield value, peak


def _only_copies(node: ir.Node) -> bool:
    """Whether the node's result holds nothing but the values of other activations."""
    sources = [value for value in inputs_of(node) if precision_of(value)]
    return moves_only(node) and bool(sources) and not any(value.is_initializer() for value in sources)


def _is_inside_fusion(plan: Plan, node: ir.Node | None) -> bool:
    """Whether the node's result vanishes into a fused LayerNormalization."""
    return node is not None and plan.fused.get(name_of(node), name_of(node)) != name_of(node)


def _too_small(units: Units, plan: Plan, ranges: Ranges) -> Iterator[Hazard]:
    for node in units.planner.model.graph.all_nodes():
        if name_of(node) in plan.fused:
            continue
        chain = _divisor_chain(node)
        subnormal: dict[ir.Value, Extreme] = {}
        for value in chain:
            least = ranges.least.get(name_of(value))
            if least is not None and least.value < FP16_TINY:
                subnormal[value] = least
        if not _underflows(chain, subnormal):
            continue

        origin = list(subnormal)[-1]
        from_origin = reversed(chain[: chain.index(origin) + 1])
        path = [*(value.producer() for value in from_origin), node]
        nodes = [member for member in path if member is not None and member in units.planner.signatures]
        if any(_is_fp16(plan, member) for member in nodes):
            yield Hazard("underflow", name_of(origin), subnormal[origin], nodes)


def _underflows(chain: list[ir.Value], subnormal: dict[ir.Value, Extreme]) -> bool:
    """Whether a value of the chain is small enough to spoil the division at its head."""
    for value in chain:
        if value in subnormal and subnormal[value].value < _least_safe(value):
            return True
        if op_of(value.producer()) in _MERGING_OPS:
            break  # Small terms do no harm to a sum that is not small itself.
    return False


def _least_safe(value: ir.Value) -> float:
    is_divisor = any(_divisor(user) is value for user in value.consumers())
    return _LEAST_DIVISOR if is_divisor else _LEAST_RADICAND


def _divisor(node: ir.Node) -> ir.Value | None:
    """The input that a node divides by or takes the logarithm of, if any."""
    if op_of(node) == "Div":
        return node.inputs[1]
    is_negative_power = op_of(node) == "Pow" and (scalar(node.inputs[1]) or 0) < 0
    if is_negative_power or op_of(node) in ("Log", "Reciprocal"):
        return node.inputs[0]
    return None


def _divisor_chain(node: ir.Node) -> list[ir.Value]:
    """The node's divisor, then the tensors before it, back to where its small values are made."""
    chain = []
    value = _divisor(node)
    while value is not None and precision_of(value) and not value.is_initializer():
        chain.append(value)
        value = _source_of_small_values(value.producer())
    return chain


def _source_of_small_values(node: ir.Node | None) -> ir.Value | None:
    """The node's one floating-point activation, if the result can be small only where that is."""
    if node is None:
        return None
    is_square_root = op_of(node) == "Pow" and scalar(node.inputs[1]) == 0.5
    if not is_square_root and op_of(node) not in _OPS_THAT_KEEP_SMALL:
        return None
    floats = filter(precision_of, inputs_of(node))
    activations = {value for value in floats if not behind(value, {"Expand"}).is_initializer()}
    return activations.pop() if len(activations) == 1 else None
