"""Where the catalogue's rewrites may pay in one model, and candidates with and without them.

A *site* is a node at which a rewrite applies. It *covers* the nodes that the rewrite replaces there.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import onnx_ir as ir

from orchestrator.core.findings import Finding
from orchestrator.graph.plan import QUANTISED
from orchestrator.graph.precision.constants import FP16_MAX
from orchestrator.graph.rewrites.catalogue import CATALOGUE, EVERY_SITE, exact_sites
from orchestrator.graph.rewrites.rewrite import Rewrite
from orchestrator.graph.shapes import Analysis, Shapes
from orchestrator.graph.values import inputs_of, name_of
from orchestrator.search.candidate import Candidate
from orchestrator.search.hazards import HEADROOM
from orchestrator.search.plan_space import PlanSpace


class Offers:
    def __init__(self, space: PlanSpace, inputs: Shapes, names: Collection[str]) -> None:
        """`inputs` has the usual shape of each input, and `names` the rewrites that may be used."""
        self._space = space
        self._planner = space.units.planner
        self._inputs = inputs
        self._overridden = {name_of(node) for node in self._planner.overrides}
        self._sites: dict[str, dict[str, ir.Node]] = {}
        self.savings = space.policy.traits.rewrites
        # Weak typing builds no typed graph, so a rewrite of that graph would have no effect.
        usable = [rewrite for rewrite in CATALOGUE.values() if rewrite.phase == "prepared" or not space.policy.weak]
        self.names = [rewrite.name for rewrite in usable if rewrite.name in names]
        """The rewrites that may be used, in the catalogue's order."""
        self.findings: list[Finding] = []
        self.withheld: dict[str, str] = {}
        """The rewrites that have sites, but that the target refuses, each with the reason."""

    @cached_property
    def shapes(self) -> Shapes:
        """Of every tensor, for the usual inputs."""
        return Analysis(self._planner.model, self._inputs).static_shapes()

    def sites(self, name: str) -> dict[str, ir.Node]:
        """The rewrite's promising sites, by name. Empty if the target refuses the result, or the rewrite fails."""
        if name not in self._sites:
            try:
                sites = self._promising_sites(CATALOGUE[name])
                if sites and (reason := self._space.why_withheld(name, list(sites))):
                    self.withheld[name], sites = reason, {}
                self._sites[name] = sites
            except Exception as error:  # noqa: BLE001 (a fault in what only adds speed must not cost the engine)
                self._sites[name] = {}
                self.findings.append(rewrite_failed(name, error))
        return self._sites[name]

    def covered(self, name: str, site: str) -> list[str]:
        """The nodes that the rewrite replaces at a site."""
        node = self.sites(name).get(site)
        if node is None:
            return [site]
        return [name_of(covered) for covered in CATALOGUE[name].covers(node)]

    def free_sites(self, candidate: Candidate, name: str) -> list[str]:
        """The promising sites at which the rewrite can be added to this candidate."""
        if CATALOGUE[name].whole_graph:
            return [EVERY_SITE] if self.sites(name) else []
        taken: set[str] = set()
        for other, sites in candidate.rewrites.items():
            if other != name and other in self.names:
                for site in sites:
                    taken.update(self.covered(other, site))

        free, levels = [], {node: candidate.raised[node].level for node in candidate.retyped}
        for site in self.sites(name):
            covered = self.covered(name, site)
            # The new nodes take their site's type, which would lower a covered node that was raised further.
            keeps_types = all(site in levels and levels[site] >= levels[node] for node in covered if node in levels)
            if keeps_types and taken.isdisjoint(covered):
                free.append(site)
        return free

    def overrides_in_the_way(self, name: str) -> dict[str, list[str]]:
        """By site, the nodes that an override names and that the rewrite would remove there."""
        rewrite = CATALOGUE[name]
        sites = self._exact_sites(rewrite) if self._overridden else []
        return {name_of(site): lost for site in sites if (lost := self._lost_overrides(rewrite, site))}

    def worth_a_build(self, name: str) -> bool:
        """Whether a rewrite of the whole graph changes enough to be tried. No profile can tell that."""
        return CATALOGUE[name].worth_a_build(list(self.sites(name).values()))

    def kinds(self, name: str, sites: Sequence[str]) -> list[list[str]]:
        """The sites, grouped by their shapes and attributes. Those of one kind get equal kernels."""
        kinds: dict[str, list[str]] = {}
        for site in sites:
            signature = ""
            if node := self.sites(name).get(site):
                shapes = [self.shapes.get(name_of(value), value.shape) for value in inputs_of(node)]
                signature = repr([shapes, list(node.attributes.values())])
            kinds.setdefault(signature, []).append(site)
        return list(kinds.values())

    def can_cut_out(self, candidate: Candidate, name: str, sites: Sequence[str]) -> bool:
        """Whether cut-outs can stand for these sites. They are built in the default type, and have no INT8 scales."""
        if not CATALOGUE[name].local or self._space.policy.default in QUANTISED:
            return False
        return not any(site in candidate.raised or site in self._overridden for site in sites)

    def adding(self, candidate: Candidate, name: str, sites: Sequence[str] | None = None) -> Candidate:
        """The candidate with the rewrite at exactly these sites, or by default at every free one.

        It comes back unchanged if the rewrite would take another tensor out of FP16's range.
        """
        rewrite, units = CATALOGUE[name], self._space.units
        if sites is None:
            sites = self.free_sites(candidate, name)
        result = self.without(candidate, name).with_sites(name, sites)
        if rewrite.needs_fp32:
            nodes = [self._planner.by_name.get(site) for site in sites]
            result = result.plus(units.to_fp32(units.holding(nodes), _fp32_reason(name)))
        if sites and rewrite.widens_ranges:
            before = Candidate(candidate.raised, self._space.rewrites)
            if len(self._space.hazards(before.with_sites(name, sites))) > len(self._space.hazards(before)):
                return candidate
        return result

    def without(self, candidate: Candidate, name: str) -> Candidate:
        """The candidate without the rewrite, and without the FP32 nodes that it had only for the rewrite's sake."""
        for_its_sake = {node for node, choice in candidate.raised.items() if choice.reason == _fp32_reason(name)}
        return candidate.lowered(for_its_sake).with_sites(name, [])

    def with_more_accuracy(self, candidate: Candidate) -> Candidate:
        """The candidate with every rewrite that computes in true FP32, where an FP32 MatMul would use TF32."""
        for name in self.names:
            if CATALOGUE[name].needs_fp32 and self.sites(name):
                candidate = self.adding(candidate, name).named(f"{candidate.label}, {name}")
        return candidate

    def _promising_sites(self, rewrite: Rewrite) -> dict[str, ir.Node]:
        sites = self._exact_sites(rewrite)
        if rewrite.whole_graph and any(self._lost_overrides(rewrite, site) for site in sites):
            return {}
        return {name_of(site): site for site in sites if self._is_promising(rewrite, site)}

    def _exact_sites(self, rewrite: Rewrite) -> list[ir.Node]:
        model = self._space.sharpened if rewrite.needs_shapes else self._planner.model
        return exact_sites(rewrite, model, self._space.target)

    def _lost_overrides(self, rewrite: Rewrite, site: ir.Node) -> list[str]:
        gone = [node for node in rewrite.covers(site) if node is not site or rewrite.removes_sites]
        return [name_of(node) for node in (*gone, *rewrite.renews(site)) if node.name in self._overridden]

    def _is_promising(self, rewrite: Rewrite, site: ir.Node) -> bool:
        if not rewrite.promising(site, self.shapes):
            return False
        for tensor, factor in rewrite.enlarges(site).items():
            peak = self._space.ranges.peak(tensor)
            if peak is not None and abs(peak.value) * factor * HEADROOM > FP16_MAX:
                return False
        if self._lost_overrides(rewrite, site):
            return False
        can_be_raised = self._space.units.of(self._planner.by_name.get(name_of(site))) is not None
        return can_be_raised or not rewrite.needs_fp32


def rewrite_failed(name: str, error: Exception) -> Finding:
    message = f"{name} was not tried, since it failed on this model: {type(error).__name__}: {error}"
    return Finding(code="rewrite-failed", message=message, fix="This is a fault in trt-recipe. Please report it.")


def _fp32_reason(name: str) -> str:
    return f"the rewrite {name} works in FP32"
