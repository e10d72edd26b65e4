"""Turns proposals for one model into plans and graphs."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from orchestrator.graph.emulation.ranges import Ranges
from orchestrator.graph.files import load_model
from orchestrator.graph.outline import Outline
from orchestrator.graph.plan import QUANTISED, Plan, Policy
from orchestrator.graph.precision.lower import typed_graph, weak_network
from orchestrator.graph.precision.planner import Planner
from orchestrator.graph.precision.selectors import Selection
from orchestrator.graph.quantise.scales import Scales
from orchestrator.graph.rewrites.gridsample_barrier import add_barriers
from orchestrator.graph.rewrites.unroll_matmul import unroll_products
from orchestrator.search.candidate import Proposal
from orchestrator.search.hazards import Hazard, find_hazards
from orchestrator.search.units import Units


class Workbench:
    def __init__(
        self,
        prepared: Path,
        outline: Outline,
        policy: Policy,
        selections: Sequence[Selection],
        ranges: Ranges | None = None,
        scales: Scales | None = None,
    ) -> None:
        self.prepared, self.outline, self.policy = prepared, outline, policy
        self._selections, self.ranges, self._scales = selections, ranges or Ranges(), scales
        self.units = self._units(policy)

    def plan(self, proposal: Proposal) -> Plan:
        return self._bare_plan(self.as_planned(proposal))

    def as_planned(self, proposal: Proposal) -> Proposal:
        """Under INT8 and FP8, what is not quantised is always kept within FP16's range."""
        return self.protected(proposal) if self.policy.default in QUANTISED else proposal

    def lowers(self, proposal: Proposal) -> bool:
        """Whether the plan keeps anything in the type that the recipe asks for."""
        return self.plan(proposal).uses_default()

    def hazards(self, proposal: Proposal) -> list[Hazard]:
        return find_hazards(self._units_for(proposal), self._bare_plan(proposal), self.ranges)

    def protected(self, proposal: Proposal) -> Proposal:
        """With every tensor in FP32 that leaves FP16's range or comes close."""
        for hazard in self.hazards(proposal):
            proposal = proposal.plus(hazard.protection(self._units_for(proposal)))
        return proposal

    def typed(self, plan: Plan, proposal: Proposal) -> ir.Model:
        model = typed_graph(load_model(self.prepared), plan, self._scales)
        if proposal.unrolled:
            unroll_products(model, proposal.unrolled)
        if proposal.barriers:
            add_barriers(model, proposal.barriers)
        return model

    def weak(self, plan: Plan) -> ir.Model:
        return weak_network(load_model(self.prepared), plan, self._scales)

    def _bare_plan(self, proposal: Proposal) -> Plan:
        return self._units_for(proposal).planner.plan(proposal.raised)

    def _units_for(self, proposal: Proposal) -> Units:
        return self._spelled_units if proposal.spelled_layernorms else self.units

    @cached_property
    def _spelled_units(self) -> Units:
        return self._units(self.policy.model_copy(update={"fuse_layernorm": False}))

    def _units(self, policy: Policy) -> Units:
        return Units(Planner(load_model(self.prepared), policy, self._selections), self.outline.blocks)
