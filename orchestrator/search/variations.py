"""Changes of precision whose worth only an engine can show."""

from collections.abc import Iterator

from orchestrator.graph.plan import Plan
from orchestrator.graph.values import name_of
from orchestrator.search.candidate import Candidate
from orchestrator.search.costs import Costs
from orchestrator.search.units import Units


def with_cheap_sums(costs: Costs, units: Units, plan: Plan, candidate: Candidate, reason: str) -> Candidate:
    products = (node for group in costs.cheap_sums for node in units.summed[group])
    low = (node for node in products if plan.nodes[name_of(node)].precision == "fp16")
    return candidate.plus(units.to_fp32_sums(low, reason))


def with_light_nodes_raised(units: Units, candidate: Candidate, reason: str) -> Candidate:
    tables = units.planner.tables
    light = (unit for unit, nodes in units.members.items() if not units.heavy(unit) and nodes[0] not in tables)
    return candidate.plus(units.to_fp32(light, reason))


def with_a_stretch_lowered(units: Units, candidate: Candidate, keep: Candidate, count: int) -> Iterator[Candidate]:
    """The candidate with one of `count` stretches of the graph after another back in the low type."""
    members = [[name_of(node) for node in nodes] for nodes in units.members.values()]
    extra = candidate.retyped - keep.retyped
    raised = [names for names in members if names[0] in extra]
    rewritten = {site for sites in candidate.rewrites.values() for site in sites}
    for part in range(count):
        stretch = raised[part * len(raised) // count : (part + 1) * len(raised) // count]
        yield candidate.lowered({name for names in stretch for name in names} - rewritten).plus(keep.raised)
