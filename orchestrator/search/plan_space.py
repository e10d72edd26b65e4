"""Turns candidates for one model into plans, and plans into graphs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from orchestrator.graph.emulation.ranges import Ranges
from orchestrator.graph.ops import HEAVY
from orchestrator.graph.outline import Outline
from orchestrator.graph.plan import QUANTISED, Choice, Plan, Policy
from orchestrator.graph.precision.lower import typed_graph, weak_network
from orchestrator.graph.precision.planner import Planner
from orchestrator.graph.precision.selectors import Selection
from orchestrator.graph.quantise.scales import Scales
from orchestrator.graph.rewrites.catalogue import (
    CATALOGUE,
    EVERY_SITE,
    Rewrites,
    exact_sites,
    in_phase,
    load_rewritten,
    rewrite_for_target,
)
from orchestrator.graph.shapes import sharpen_shapes
from orchestrator.graph.signature import moves_only
from orchestrator.graph.target import ANY_TARGET, Target
from orchestrator.graph.values import ORIGIN, name_of, op_of
from orchestrator.search.candidate import Candidate
from orchestrator.search.hazards import Hazard, find_hazards
from orchestrator.search.units import Units


class PlanSpace:
    """All the plans that one model can have under a recipe's precision settings.

    `units`, `ranges` and `scales` are those of the prepared model after `rewrites`. A candidate with other rewrites
    has other nodes, so it is planned in a space of its own, which this one opens when it is first needed.
    """

    def __init__(
        self,
        prepared: Path,
        outline: Outline,
        policy: Policy,
        selections: Sequence[Selection],
        ranges: Ranges | None = None,
        scales: Scales | None = None,
        rewrites: Rewrites | None = None,
        target: Target = ANY_TARGET,
    ) -> None:
        self.prepared = prepared
        self.outline = outline
        self.policy = policy
        self.selections = selections
        """The recipe's overrides, with the nodes that each selects."""
        self.ranges = ranges or Ranges()
        self.scales = scales
        self.rewrites = in_phase(rewrites or {}, "prepared")
        self.target = target
        self._spaces: dict[Candidate, PlanSpace] = {Candidate(rewrites=self.rewrites): self}

        model, self.applied, self.withheld = load_rewritten(prepared, self.rewrites, target)
        self._added_for = _added_nodes(model)
        # The nodes that a rewrite adds join their site's block and overrides. INT8 and FP8 are for its products alone.
        products = {node.name for node in model.graph if op_of(node) in HEAVY}
        rules = []
        for rule in selections:
            nodes = self._with_added(rule.nodes)
            if rule.precision in QUANTISED:
                nodes = [name for name in nodes if name in products or name in rule.nodes]
            rules.append(replace(rule, nodes=nodes))
        blocks = [block.model_copy(update={"nodes": self._with_added(block.nodes)}) for block in outline.blocks]
        self.units = Units(Planner(model, policy, rules), blocks)

    def model(self) -> ir.Model:
        """A fresh copy of this space's model, which the caller may change."""
        return load_rewritten(self.prepared, self.rewrites, self.target).model

    @cached_property
    def sharpened(self) -> ir.Model:
        """The model with every shape that can be worked out, for rewrites whose sites depend on shapes."""
        model = self.model()
        sharpen_shapes(model, self._file)
        return model

    def among_sites(self, name: str, nodes: Iterable[str]) -> set[str]:
        """Those of the nodes at which a rewrite is in use, could be, or could have been but for an earlier rewrite."""
        wanted, sites = set(nodes), {EVERY_SITE, *self.applied.get(name, ())}
        if not wanted <= sites:
            space = self._space_of(Candidate()) if name in self.rewrites else self
            model = space.sharpened if CATALOGUE[name].needs_shapes else space.units.planner.model
            sites.update(map(name_of, exact_sites(CATALOGUE[name], model, self.target)))
        return wanted & sites

    def why_withheld(self, name: str, sites: Sequence[str]) -> str | None:
        """Why the target cannot have the rewrite at these sites, if so. It is tried on a copy of the model."""
        if self.target.release is None or name in self.rewrites:
            return self.withheld.get(name)
        trial = rewrite_for_target(self.model, {name: sites}, CATALOGUE[name].phase, self.target, self._file)
        return trial.withheld.get(name)

    def plan(self, candidate: Candidate) -> Plan:
        """A type and a reason for every node, and how those in INT8 are quantised."""
        return self._exact_plan(self.as_planned(candidate)).quantised_as(candidate.quantisation)

    def as_planned(self, candidate: Candidate) -> Candidate:
        """The candidate with what `plan` adds: under INT8 and FP8, the rest is always kept within FP16's range."""
        return self.protected(candidate) if self.policy.default in QUANTISED else candidate

    def lowers(self, candidate: Candidate) -> bool:
        """Whether the plan keeps anything in the type that the recipe asks for."""
        # Rewrites do not change the answer, and other ones would mean loading the model again.
        return self.plan(replace(candidate, rewrites=self.rewrites)).uses_default()

    def can_smooth(self, candidate: Candidate) -> bool:
        """Whether the candidate has an INT8 linear layer whose input has outliers to move into its weights."""
        if self.scales is None:
            return False
        read_in_int8 = self.scales.quantised_by(self.plan(candidate), ["int8"])
        return any(self.scales.tensors[name].smoothing for name in read_in_int8)

    def hazards(self, candidate: Candidate) -> list[Hazard]:
        """The tensors that the candidate leaves in FP16, though they leave its range or come close."""
        return find_hazards(self._space_of(candidate).units, self._exact_plan(candidate), self.ranges)

    def protected(self, candidate: Candidate) -> Candidate:
        """The candidate with every hazard in FP32."""
        units = self._space_of(candidate).units
        for hazard in self.hazards(candidate):
            candidate = candidate.plus(hazard.protection(units))
        return candidate

    def typed(self, plan: Plan, candidate: Candidate) -> ir.Model:
        """The graph that strong typing builds and emulation follows. `plan` is the candidate's."""

        def lowered() -> ir.Model:
            return typed_graph(self._space_of(candidate).model(), plan, self.scales)

        return rewrite_for_target(lowered, candidate.rewrites, "typed", self.target).model

    def weak(self, plan: Plan, candidate: Candidate) -> ir.Model:
        """The graph that weak typing builds, under the plan's layer constraints. `plan` is the candidate's."""
        return weak_network(self._space_of(candidate).model(), plan, self.scales)

    @property
    def _file(self) -> Path | None:
        """The file that holds this space's model, unless rewrites have changed it."""
        return None if self.rewrites else self.prepared

    def _with_added(self, names: Iterable[str]) -> list[str]:
        """Each node, followed by those that a rewrite added for it."""
        extended = []
        for name in names:
            extended += [name, *self._added_for.get(name, ())]
        return extended

    def _exact_plan(self, candidate: Candidate) -> Plan:
        """The plan that raises just the candidate's nodes, and those that rewrites added for them."""
        space = self._space_of(candidate)
        inherited: dict[str, Choice] = {}
        for name, choice in candidate.raised.items():
            inherited |= dict.fromkeys(space._with_added([name]), choice)
        return space.units.planner.plan(inherited | dict(candidate.raised))

    def _space_of(self, candidate: Candidate) -> "PlanSpace":
        """The space whose model has the candidate's rewrites."""
        rewrites = in_phase(candidate.rewrites, "prepared")
        key = Candidate(rewrites=rewrites)
        if key not in self._spaces:
            settings = self.prepared, self.outline, self.policy, self.selections, self.ranges, self.scales
            self._spaces[key] = PlanSpace(*settings, rewrites, self.target)
        return self._spaces[key]


def _added_nodes(model: ir.Model) -> dict[str, list[str]]:
    """For each site, the computing nodes that its rewrite added."""
    added: dict[str, list[str]] = defaultdict(list)
    for node in model.graph:
        origin = node.metadata_props.get(ORIGIN, node.name)
        if origin != node.name and not moves_only(node):
            added[str(origin)].append(name_of(node))
    return added
