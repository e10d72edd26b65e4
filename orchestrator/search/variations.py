"""Changes of precision whose worth only an engine can show."""

from collections.abc import Iterator

from orchestrator.graph.plan import Plan
from orchestrator.graph.values import name_of
from orchestrator.search.candidate import Candidate
from orchestrator.search.units import Units


def with_all_that_is_cheap(units: Units, plan: Plan, candidate: Candidate) -> Candidate:
    """FP32 sums and light nodes, which leave every large kernel as it is."""
    summers, reason = units.planner.summers, "the engine lost more precision than was predicted"
    tables = units.planner.tables
    low = (node for node in units.group_of if plan.nodes[name_of(node)].precision == "fp16")
    sums = units.to_fp32_sums((node for node in low if not summers.is_widened(node)), reason)
    light = (unit for unit, nodes in units.members.items() if not units.heavy(unit) and nodes[0] not in tables)
    return candidate.plus(units.to_fp32(light, reason)).plus(sums)


def with_a_stretch_lowered(units: Units, candidate: Candidate, keep: Candidate, count: int) -> Iterator[Candidate]:
    """The candidate with one of `count` stretches of the graph after another back in the low type."""
    members = [[name_of(node) for node in nodes] for nodes in units.members.values()]
    extra = candidate.retyped - keep.retyped
    raised = [names for names in members if names[0] in extra]
    rewritten = {site for sites in candidate.rewrites.values() for site in sites}
    for part in range(count):
        stretch = raised[part * len(raised) // count : (part + 1) * len(raised) // count]
        yield candidate.lowered({name for names in stretch for name in names} - rewritten).plus(keep.raised)
