"""Changes to a plan whose worth only an engine can show."""

import math
from collections.abc import Iterator

import onnx_ir as ir

from orchestrator.graph.onnx_api import opset_of
from orchestrator.graph.rewrites.gridsample_barrier import can_shield
from orchestrator.graph.rewrites.unroll_matmul import UNROLL_OPSET
from orchestrator.graph.values import inputs_of, name_of, op_of
from orchestrator.search.candidate import Proposal
from orchestrator.search.costs import Shapes
from orchestrator.search.plan_space import Workbench

_NARROW = 4
_EXPANSION = 4


class Moves:
    """Each returns the proposal unchanged where it does not apply."""

    def __init__(self, bench: Workbench, shapes: Shapes) -> None:
        self._bench, self._units = bench, bench.units
        self._narrow = [node for node in bench.units.nodes if bench.units.of(node) and _is_narrow(node, shapes)]
        self._expanding = [name_of(node) for node in bench.units.nodes if can_shield(node) and _expands(node, shapes)]

    def _unroll(self, proposal: Proposal) -> Proposal:
        """Products with few rows or columns gain nothing from tensor cores, and often carry coordinates."""
        if self._bench.policy.weak or opset_of(self._units.planner.model) < UNROLL_OPSET:
            return proposal
        units = dict.fromkeys(filter(None, map(self._units.of, self._narrow)))
        raised = proposal.plus(self._units.to_fp32(units, "a narrow product, for which the engine did better in FP32"))
        return raised.model_copy(update={"unrolled": [name_of(node) for node in self._narrow]})

    def spell_layernorms(self, proposal: Proposal) -> Proposal:
        """Only where the spelled-out arithmetic stays well within FP16's range."""
        spelled = proposal.model_copy(update={"spelled_layernorms": True})
        safe = self._units.planner.fusions and len(self._bench.hazards(spelled)) <= len(self._bench.hazards(proposal))
        return spelled if safe else proposal

    def streamline(self, proposal: Proposal) -> Proposal:
        """Every rewrite that usually pays. Later rounds try without each."""
        return self._unroll(proposal).model_copy(
            update={"barriers": [] if self._bench.policy.weak else self._expanding}
        )

    def raise_light(self, proposal: Proposal) -> Proposal:
        """For an engine that loses more than emulation says, and gives no hint where."""
        light = [unit for unit in self._units.members if not self._units.heavy(unit)]
        return proposal.plus(self._units.to_fp32(light, "the engine lost precision that emulation keeps"))

    def lower_stretches(self, proposal: Proposal, keep: Proposal, count: int) -> Iterator[Proposal]:
        """The proposal with one stretch of the graph after another back in the low type."""
        members = [[name_of(node) for node in nodes] for nodes in self._units.members.values()]
        raised = [names for names in members if names[0] in proposal.raised and names[0] not in keep.raised]
        for part in range(count):
            stretch = raised[part * len(raised) // count : (part + 1) * len(raised) // count]
            lowered = {name for names in stretch for name in names} - set(keep.raised)
            rest = {name: choice for name, choice in proposal.raised.items() if name not in lowered}
            unrolled = [name for name in proposal.unrolled if name in rest]
            yield proposal.model_copy(update={"raised": rest, "unrolled": unrolled})


def _is_narrow(node: ir.Node, shapes: Shapes) -> bool:
    if op_of(node) != "MatMul" or any(value.is_initializer() for value in inputs_of(node)):
        return False
    left, right = (shapes.get(name_of(value), ()) for value in inputs_of(node))
    return len(left) > 1 and len(right) > 1 and min(left[-2], right[-1]) <= _NARROW


def _expands(node: ir.Node, shapes: Shapes) -> bool:
    given, made = (math.prod(shapes.get(name_of(value), ())) for value in (inputs_of(node)[0], node.outputs[0]))
    return made >= _EXPANSION * given
