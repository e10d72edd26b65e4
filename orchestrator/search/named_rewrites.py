"""Finds the sites of the rewrites that a recipe names."""

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.graph.rewrites.catalogue import EVERY_SITE
from orchestrator.recipe.lock import LockedPlan
from orchestrator.search.candidate import Candidate
from orchestrator.search.lock_form import pack
from orchestrator.search.offers import Offers
from orchestrator.search.plan_space import PlanSpace


def place(
    space: PlanSpace, asked: dict[str, list[str] | None], input_shapes: dict[str, list[int]]
) -> tuple[LockedPlan, list[Finding]]:
    """A plan with only these rewrites. None in place of a rewrite's sites stands for every promising one."""
    offers, candidate = Offers(space, input_shapes, asked), Candidate()
    findings, explained = [], set()
    for name in offers.names:
        given = asked[name] or ()
        if missing := sorted(set(given) - space.among_sites(name, given)):
            fix = f"Leave them out, or write `rewrites: [{name}]` for every site."
            raise InputError(f"{name} does not apply at {listing(missing)}.", fix, code="unknown-rewrite")
        in_the_way = offers.overrides_in_the_way(name)
        given = () if in_the_way and EVERY_SITE in given else given
        sites = [site for site in given if site not in in_the_way] if given else offers.free_sites(candidate, name)
        candidate = offers.adding(candidate, name, sites)
        if left_out := [site for site in given or in_the_way if site in in_the_way]:
            nodes = listing([node for site in left_out for node in in_the_way[site]])
            reason = f"an override names {nodes}, which it would remove"
            message = f"The rewrite {name} is not made at {listing(left_out)}: {reason}."
            findings.append(Finding(code="rewrite-no-effect", message=message, nodes=left_out))
            explained.add(name)
    for name in asked:
        if name not in candidate.rewrites and name not in explained:
            reason = offers.withheld.get(name, "it applies to no node, with these profiles and this precision mode")
            findings.append(Finding(code="rewrite-no-effect", message=f"The rewrite {name} has no effect: {reason}."))
    return pack(candidate, space), offers.findings or findings
