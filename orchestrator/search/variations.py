"""Changes of precision whose worth only an engine can show."""

from collections.abc import Iterator

from orchestrator.graph.values import name_of
from orchestrator.search.candidate import Candidate
from orchestrator.search.units import Units


def with_light_nodes_raised(units: Units, candidate: Candidate) -> Candidate:
    """For an engine that loses more than emulation says, and gives no hint where."""
    light = [unit for unit in units.members if not units.heavy(unit)]
    return candidate.plus(units.to_fp32(light, "the engine lost precision that emulation keeps"))


def with_a_stretch_lowered(units: Units, candidate: Candidate, keep: Candidate, count: int) -> Iterator[Candidate]:
    """The candidate with one of `count` stretches of the graph after another back in the low type."""
    members = [[name_of(node) for node in nodes] for nodes in units.members.values()]
    raised = [names for names in members if names[0] in candidate.raised and names[0] not in keep.raised]
    rewritten = {site for sites in candidate.rewrites.values() for site in sites}
    for part in range(count):
        stretch = raised[part * len(raised) // count : (part + 1) * len(raised) // count]
        yield candidate.lowered({name for names in stretch for name in names} - set(keep.raised) - rewritten)
