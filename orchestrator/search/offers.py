"""Where the catalogue's rewrites may pay in one model, and candidates with and without them."""

from collections.abc import Collection, Sequence
from functools import cached_property

import onnx_ir as ir

from orchestrator.graph.rewrites.catalogue import CATALOGUE
from orchestrator.graph.shapes import Analysis, Shapes
from orchestrator.graph.values import name_of
from orchestrator.search.candidate import Candidate
from orchestrator.search.plan_space import PlanSpace


class Offers:
    def __init__(self, space: PlanSpace, inputs: Shapes, names: Collection[str]) -> None:
        """`inputs` has the usual shape of each input, and `names` the rewrites that may be used."""
        self._space, self._inputs = space, inputs
        usable = (each for each in CATALOGUE.values() if each.phase == "prepared" or not space.policy.weak)
        self.names = [rewrite.name for rewrite in usable if rewrite.name in names]
        self._sites: dict[str, dict[str, ir.Node]] = {}

    def sites(self, name: str) -> dict[str, ir.Node]:
        """The promising ones. None makes a node vanish that an override names."""
        if name not in self._sites:
            rewrite, fixed = CATALOGUE[name], set(map(name_of, self._space.units.planner.overrides))
            model = self._space.sharpened if rewrite.needs_shapes else self._space.units.planner.model
            self._sites[name] = {
                name_of(site): site
                for site in rewrite.sites(model)
                if rewrite.promising(site, self.shapes)
                and not any(node.name in fixed for node in rewrite.covers(site) if node is not site)
                and not (rewrite.needs_fp32 and self._space.units.of(self._planned(name_of(site))) is None)
            }
        return self._sites[name]

    def free_sites(self, candidate: Candidate, name: str) -> list[str]:
        """Those whose nodes no other rewrite of the candidate replaces."""
        others = (other for other in candidate.rewrites if other != name and other in self.names)
        taken = {node for other in others for site in candidate.rewrites[other] for node in self.covered(other, site)}
        return [site for site in self.sites(name) if taken.isdisjoint(self.covered(name, site))]

    def covered(self, name: str, site: str) -> list[str]:
        node = self.sites(name).get(site)
        return [site] if node is None else list(map(name_of, CATALOGUE[name].covers(node)))

    def adding(self, candidate: Candidate, name: str, sites: Sequence[str] | None = None) -> Candidate:
        """By default at every promising site. The candidate comes back unchanged where that would overflow."""
        sites, units = list(self.free_sites(candidate, name) if sites is None else sites), self._space.units
        result = self.without(candidate, name).with_sites(name, sites)
        if CATALOGUE[name].needs_fp32:
            raised = filter(None, (units.of(self._planned(site)) for site in sites))
            result = result.plus(units.to_fp32(raised, _reason(name)))
        if sites and CATALOGUE[name].widens_ranges:
            bare = Candidate(candidate.raised, self._space.rewrites)
            if len(self._space.hazards(bare.with_sites(name, sites))) > len(self._space.hazards(bare)):
                return candidate
        return result

    def without(self, candidate: Candidate, name: str) -> Candidate:
        for_its_sake = {node for node, choice in candidate.raised.items() if choice.reason == _reason(name)}
        return candidate.lowered(for_its_sake).with_sites(name, [])

    def with_more_accuracy(self, candidate: Candidate) -> Candidate:
        """A rewrite that computes in FP32 can be more exact than a plain FP32 node, which uses TF32."""
        for name in (name for name in self.names if CATALOGUE[name].needs_fp32 and self.sites(name)):
            candidate = self.adding(candidate, name).named(f"{candidate.label}, {name}")
        return candidate

    @cached_property
    def shapes(self) -> Shapes:
        return Analysis(self._space.units.planner.model, self._inputs).static_shapes()

    def _planned(self, name: str) -> ir.Node | None:
        return self._space.units.planner.by_name.get(name)


def _reason(name: str) -> str:
    return f"the rewrite {name} works in FP32"
