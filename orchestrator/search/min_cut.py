"""From blame to the cheapest set of nodes to raise, for each level of error.

A value escapes rounding only if the node that makes it and the node that reads it are both FP32, and every border
between types costs a Cast. Weighing cost against error is then a minimum cut, and each weight gives one set.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import networkx as nx

from orchestrator.graph.plan import Choice, Plan
from orchestrator.graph.values import name_of
from orchestrator.search.blame import Blame, Link
from orchestrator.search.costs import cast_cost, node_cost, unit_costs
from orchestrator.search.units import Raised, Units

_STEP = 1.15  # estimates whose errors differ by less are not split further
_MOST_CUTS = 24
_FP32, _LOW = 0, 1  # the terminals; units are strings


@dataclass(frozen=True)
class Estimate:
    raised: Raised
    """In addition to the plan that was traced."""
    error: float
    """Predicted, as a multiple of that plan's."""
    cost: float


def estimate_raises(units: Units, plan: Plan, blame: Blame) -> list[Estimate]:
    """From the cheapest to the most accurate. Quantised nodes go first, while they cause most of the error."""
    if sum(blame.quantised.values()) > 0.5:
        return _unquantise(units, plan, blame)
    return _Cuts(units, plan, blame).estimates() or _unquantise(units, plan, blame)


def _unquantise(units: Units, plan: Plan, blame: Blame) -> list[Estimate]:
    planner = units.planner
    shares = {name: share for name, share in blame.quantised.items() if planner.by_name[name] not in planner.overrides}
    costs = {name: node_cost(planner.by_name[name], blame.shapes) for name in shares}
    estimates = [Estimate({}, 1.0, 0.0)]
    for name in sorted(shares, key=lambda name: -shares[name] / costs[name]):
        reason = f"quantising it caused {_percent(shares[name])} of the error"
        choice, last = Choice(precision=plan.policy.unquantised, origin="search", reason=reason), estimates[-1]
        error = math.sqrt(max(last.error**2 - shares[name], 0.0))
        estimates.append(Estimate(last.raised | {name: choice}, error, last.cost + costs[name]))
    return estimates[1:]


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


@dataclass(frozen=True)
class _Cut:
    units: frozenset[str]
    left: float
    cost: float


class _Cuts:
    def __init__(self, units: Units, plan: Plan, blame: Blame) -> None:
        self.units = units
        self.costs = {
            unit: cost
            for unit, cost in unit_costs(units, blame.shapes).items()
            if any(plan.nodes[name_of(node)].precision != "fp32" for node in units.members[unit])
        }
        self.links = [link for link in blame.links if link.removable and self._ends(link)]
        self._tried: dict[float, _Cut] = {}

    def estimates(self) -> list[Estimate]:
        useful = frozenset(end for link in self.links if link.share for end in self._ends(link))
        cuts = [self._measure(frozenset()), self._measure(useful)]
        for _ in range(_MOST_CUTS):
            gaps = [(low, high) for low, high in pairwise(cuts) if self._wide(low, high)]
            found = next(filter(None, (self._between(low, high) for low, high in gaps)), None)
            if found is None:
                break
            cuts = sorted([*cuts, found], key=lambda cut: -cut.left)
        return [Estimate(self._explained(cut), math.sqrt(cut.left), cut.cost) for cut in cuts if cut.units]

    @staticmethod
    def _wide(low: _Cut, high: _Cut) -> bool:
        return low.left > high.left * _STEP**2 and low.left > 1e-3

    def _ends(self, link: Link) -> list[str]:
        """The ends of a link that are not FP32 yet."""
        return [end for end in dict.fromkeys((link.source, link.reader)) if end is not None and end in self.costs]

    def _measure(self, chosen: frozenset[str]) -> _Cut:
        left, cost = 1.0, sum(self.costs[unit] for unit in self.costs if unit in chosen)
        for link in self.links:
            up = [end in chosen for end in self._ends(link)]
            left -= link.share * all(up)
            cost += cast_cost(link.elements) * (len(set(up)) > 1)
        return _Cut(chosen, max(left, 0.0), cost)

    def _between(self, low: _Cut, high: _Cut) -> _Cut | None:
        """The best cut at the weight where the two given ones tie."""
        weight = max(high.cost - low.cost, 0.0) / (low.left - high.left)
        if weight not in self._tried:
            self._tried[weight] = self._measure(self._cut(weight))
        cut = self._tried[weight]
        return cut if high.left < cut.left < low.left else None

    def _cut(self, weight: float) -> frozenset[str]:
        capacities: dict[tuple[str | int, str | int], float] = defaultdict(float)
        for unit, cost in self.costs.items():
            capacities[unit, _LOW] += cost
        for link in self.links:
            first, *second = self._ends(link)
            capacities[_FP32, first] += weight * link.share
            for other in second:
                capacities[first, other] += weight * link.share + cast_cost(link.elements)
                capacities[other, first] += cast_cost(link.elements)
        graph = nx.DiGraph()
        graph.add_edges_from((*ends, {"capacity": round(size * 1e4)}) for ends, size in capacities.items())
        # Cutting the reversed graph leaves ties on the low side.
        _, (_, raised) = nx.minimum_cut(graph.reverse(), _LOW, _FP32, flow_func=nx.flow.boykov_kolmogorov)
        return frozenset(unit for unit in raised if unit != _FP32)

    def _explained(self, cut: _Cut) -> Raised:
        """Name each connected region's share as its reason."""
        removed = [link for link in self.links if set(self._ends(link)) <= cut.units]
        graph = nx.Graph()
        graph.add_nodes_from(unit for unit in self.costs if unit in cut.units)
        graph.add_edges_from(self._ends(link) for link in removed if len(self._ends(link)) == 2)
        raised: Raised = {}
        for region in nx.connected_components(graph):
            share = sum(link.share for link in removed if self._ends(link)[0] in region)
            members = [unit for unit in self.costs if unit in region]
            raised |= self.units.to_fp32(members, f"rounding here caused {_percent(share)} of the error")
        return raised
