"""Proposals in the short form that a lock file holds: nodes grouped by reason, and whole blocks by name."""

from collections import defaultdict

from orchestrator.core.errors import InputError
from orchestrator.core.findings import listing
from orchestrator.graph.plan import Choice
from orchestrator.graph.rewrites.gridsample_barrier import can_shield
from orchestrator.graph.values import name_of
from orchestrator.recipe.lock import LockGroup, Tuning
from orchestrator.search.candidate import Proposal
from orchestrator.search.plan_space import Workbench


def pack(proposal: Proposal, bench: Workbench) -> Tuning:
    """In graph order, so that equal proposals are written alike."""
    blocks = {names[0]: (label, names) for label, names in _blocks(bench).items()}
    groups: dict[Choice, dict[str, list[str]]] = defaultdict(lambda: {"nodes": [], "blocks": []})
    left = dict(proposal.raised)
    for name in bench.units.planner.by_name:
        if (choice := left.pop(name, None)) is None:
            continue
        label, names = blocks.get(name, ("", []))
        if label and all(left.get(other) == choice for other in names[1:]):
            groups[choice]["blocks"].append(label)
            for other in names[1:]:
                del left[other]
        else:
            groups[choice]["nodes"].append(name)
    plan = [LockGroup(precision=choice.precision, reason=choice.reason, **parts) for choice, parts in groups.items()]
    return Tuning(plan=plan, **proposal.model_dump(exclude={"raised"}))


def unpack(tuning: Tuning, bench: Workbench, *, strict: bool = True) -> Proposal:
    """Unless `strict`, what the model no longer has is dropped."""
    blocks, known = _blocks(bench), bench.units.planner.by_name
    raised: dict[str, Choice] = {}
    unrolled = [name for name in tuning.unrolled if name in known and known[name].op_type == "MatMul"]
    barriers = [name for name in tuning.barriers if name in known and can_shield(known[name])]
    unknown = [name for name in (*tuning.unrolled, *tuning.barriers) if name not in (*unrolled, *barriers)]
    for group in tuning.plan:
        choice = Choice(precision=group.precision, origin="search", reason=group.reason)
        names = [*group.nodes, *(name for label in group.blocks for name in blocks.get(label, [label]))]
        raised |= {name: choice for name in names if name in known}
        unknown += [name for name in names if name not in known]
    if unknown and strict:
        message = f"The lock file names {listing(unknown)}, which the model does not have."
        raise InputError(message, "Restore it from git, or run `trt-recipe tune`.", code="bad-lock")
    return Proposal(raised=raised, spelled_layernorms=tuning.spelled_layernorms, unrolled=unrolled, barriers=barriers)


def _blocks(bench: Workbench) -> dict[str, list[str]]:
    """The nodes that move with each block, where those are several."""
    members = {
        f"{block.kind} at {block.nodes[0]}": bench.units.members.get(block.nodes[0], [])
        for block in bench.outline.blocks
    }
    return {label: [name_of(node) for node in nodes] for label, nodes in members.items() if len(nodes) > 1}
