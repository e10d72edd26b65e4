"""Lowers a plan to the ONNX files that are emulated and built."""

from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.core.choices import BuildChoices
from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.repairs import Repair
from orchestrator.core.report import UsedRewrite
from orchestrator.core.tensors import Precision
from orchestrator.graph.files import load_model, save_model
from orchestrator.graph.interface.results_out import give_results
from orchestrator.graph.interface.steps import OutputSteps
from orchestrator.graph.plan import Plan
from orchestrator.graph.precision.masks import select_masks
from orchestrator.graph.precision.parser_words import rename_cubic_modes, restate_axes
from orchestrator.graph.precision.pinned_constants import added_pins
from orchestrator.graph.precision.residuals import unfuse_branches
from orchestrator.graph.repairs.driver import repair_typed
from orchestrator.graph.rewrites.catalogue import CATALOGUE
from orchestrator.graph.support.written import newly_refused, refusals_in
from orchestrator.graph.values import name_of
from orchestrator.recipe.lock import LockedPlan
from orchestrator.search.candidate import Candidate
from orchestrator.search.lock_form import unpack
from orchestrator.search.plan_space import PlanSpace
from orchestrator.search.target_choices import dropped_quantisation, unused_choices, usable_on


class Lowered(NamedTuple):
    plan: Plan
    rewrites: dict[str, UsedRewrite]
    builder: BuildChoices
    """The plan's builder settings, without those that the target lacks."""
    repairs: list[Repair]
    """Those that only the plan's types call for."""
    pins: dict[str, Precision]
    """The layer constraints, under weak typing."""
    parsed: str
    """The folder of the model that TensorRT is given."""
    findings: list[Finding]


def lower(space: PlanSpace, wanted: LockedPlan, steps: OutputSteps, out: Path) -> Lowered:
    """Write the typed graph to `graph/`. Where TensorRT is given another, as under weak typing, that is `network/`."""
    candidate = unpack(wanted, space)
    plan = space.plan(candidate)
    weak, target = plan.policy.weak, plan.policy.repair_for
    model = space.typed(plan, candidate)
    repairs = repair_typed(model, target) if target else []
    if "fused-add-races" in plan.policy.traits.faults:
        unfuse_branches(model)
    exact = give_results(model, steps)
    save_model(model, out / "graph")
    if weak:
        model = space.weak(plan, candidate)
        repairs = repair_typed(model, target) if target else []
        exact = give_results(model, steps)
    _check_against_table(model, space)
    if weak and (release := space.target.release) and release.major == 8:
        restate_axes(model)
        select_masks(model)
    renamed = rename_cubic_modes(model)
    parsed = "network" if weak or renamed else "graph"
    if parsed == "network":
        save_model(model, out / parsed, weights_file="network.onnx.data")  # It is published beside the typed graph.
    added: dict[str, Precision] = dict.fromkeys([*added_pins(model), *exact], "fp32")
    pins = plan.pins() | added if weak else {}
    findings = plan.findings + renamed + _nothing_lowered(plan) + _left_out(wanted, candidate, space)
    builder = usable_on(space.target.release, candidate.builder)
    findings += unused_choices(candidate, plan, builder) + dropped_quantisation(space.policy, plan)
    return Lowered(plan, _used_rewrites(candidate, space, weak=weak), builder, repairs, pins, parsed, findings)


def _used_rewrites(candidate: Candidate, space: PlanSpace, *, weak: bool) -> dict[str, UsedRewrite]:
    used = {}
    for name, sites in candidate.rewrites.items():
        rewrite = CATALOGUE[name]
        if weak and rewrite.phase != "prepared":  # It works on the typed graph, which is not the one that is built.
            continue
        made_at = list(sites) if rewrite.whole_graph else space.applied.get(name, list(sites))
        used[name] = UsedRewrite(sites=made_at, approximates=rewrite.approximates)
    return used


def _check_against_table(model: ir.Model, space: PlanSpace) -> None:
    """Raises if the plan's types, Casts, Q/DQ pairs or fusions are more than the target takes."""
    release = space.target.release
    if release is None or not (refused := refusals_in(model, release)):
        return
    if added := newly_refused(refusals_in(load_model(space.prepared), release), refused):
        nodes = [name_of(refusal.node) for refusal in added if refusal.what == added[0].what]
        message = f"{listing(nodes)}: the precision plan writes {added[0].what}, which {release.title} does not take."
        fix = "Use another `precision.default`, or give these nodes another type under `precision.overrides`."
        raise InputError(message, fix, code="unsupported-node", nodes=nodes)


def _left_out(wanted: LockedPlan, candidate: Candidate, space: PlanSpace) -> list[Finding]:
    """Of the sites that a lock file or the recipe names, those that are not rewritten."""
    findings = []
    for name, sites in wanted.sites().items():
        if missing := [site for site in sites if site not in candidate.rewrites.get(name, ())]:
            reason = space.withheld.get(name, "it is not sure to keep the result for every input of the profiles")
            message = f"The rewrite {name} is not made at {listing(missing)}: {reason}."
            findings.append(Finding(code="rewrite-no-effect", message=message, nodes=missing))
    return findings


def _nothing_lowered(plan: Plan) -> list[Finding]:
    default = plan.policy.default
    if plan.uses_default():
        return []
    message = f"The recipe asks for {default.upper()}, but the plan leaves no node that computes in {default.upper()}."
    fix = "Narrow the overrides, or use another `precision.default` or mode fp32."
    return [Finding(code="no-low-precision", severity="error", message=message, fix=fix)]
