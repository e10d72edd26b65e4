"""Makes the precision plan and lowers it."""

from orchestrator.core.errors import InputError
from orchestrator.core.findings import Finding, listing
from orchestrator.core.report import UsedRewrite
from orchestrator.graph.files import save_model
from orchestrator.graph.outline import ModelFacts, Outline
from orchestrator.graph.plan import Plan
from orchestrator.graph.precision.parser_words import rename_cubic_modes
from orchestrator.graph.precision.selectors import select
from orchestrator.graph.repairs.driver import repair_typed
from orchestrator.graph.rewrites.catalogue import CATALOGUE, check_names
from orchestrator.pipeline.stages.plan import Asked, Params, Result, RewriteParams, SpaceParams
from orchestrator.pipeline.stages.space import Settings
from orchestrator.pipeline.task import RESULT, Job, Notes
from orchestrator.pipeline.work.space import open_space
from orchestrator.recipe.lock import LockedPlan
from orchestrator.search.candidate import Candidate
from orchestrator.search.lock_form import pack, unpack
from orchestrator.search.offers import Offers


def run(job: Job[Params]) -> Result:
    """Write the typed graph and, for weak typing, the network that the constraints apply to."""
    settings = Settings(policy=job.params.policy, overrides=job.params.overrides, rewrites=job.params.search.sites())
    space = open_space(settings, job.files, job.hints["places"])
    candidate = unpack(job.params.search, space)
    plan = space.plan(candidate)
    model = space.typed(plan, candidate)
    target = plan.policy.repair_for
    repairs = repair_typed(model, target) if target else []
    save_model(model, job.out / "graph")
    model = space.weak(plan, candidate) if plan.policy.weak else model
    repairs = repair_typed(model, target) if target and plan.policy.weak else repairs
    renamed = rename_cubic_modes(model)
    if apart := plan.policy.weak or bool(renamed):
        save_model(model, job.out / "network")
    plan.save(job.out / "plan.json")
    types = plan.types()
    if ModelFacts.load(job.files["model"] / RESULT).quantised:
        types.add("int8")
    applied = {name: sites for name, sites in space.applied.items() if not CATALOGUE[name].whole_graph}
    rewrites = {
        name: UsedRewrite(sites=applied.get(name, list(sites)), approximates=CATALOGUE[name].approximates)
        for name, sites in candidate.rewrites.items()
        if CATALOGUE[name].phase == "prepared" or not plan.policy.weak
    }
    return Result(
        summary=plan.summary(job.params.mode).model_copy(update={"rewrites": rewrites}),
        repairs=repairs,
        types=sorted(types),
        pins=plan.pins() if plan.policy.weak else {},
        parsed="network" if apart else "graph",
        findings=plan.findings + renamed + _nothing_lowered(plan),
    )


def check_overrides(job: Job[SpaceParams]) -> Notes:
    select(job.params.precision.overrides, Outline.load(job.files["model"] / "outline.json"), job.hints["places"])
    return Notes()


def place_rewrites(job: Job[RewriteParams]) -> Asked:
    asked = job.params.asked
    check_names(asked)
    space = open_space(job.params.precision, job.files, job.hints["places"])
    offers, candidate = Offers(space, job.params.inputs, asked), Candidate()
    for name in offers.names:
        if missing := sorted(set(given := asked[name] or ()) - space.among_sites(name, given)):
            fix = f"Leave them out, or write `rewrites: [{name}]` for every site."
            raise InputError(f"{name} does not apply at {listing(missing)}.", fix, code="unknown-rewrite")
        sites = given or offers.free_sites(candidate, name)
        candidate = offers.adding(candidate, name, sites)
    message = "The rewrite {} has no effect: this model, or its lowering for this target, has no site for it."
    idle = [name for name in asked if name not in candidate.rewrites]
    findings = [Finding(code="rewrite-no-effect", message=message.format(name)) for name in idle]
    return Asked(plan=pack(candidate, space), findings=offers.findings or findings)


def protect(job: Job[SpaceParams]) -> LockedPlan:
    space = open_space(job.params.precision, job.files, job.hints["places"])
    return pack(space.protected(Candidate()), space)


def _nothing_lowered(plan: Plan) -> list[Finding]:
    default = plan.policy.default
    if plan.uses_default():
        return []
    message = f"The engine was to be {default.upper()}, but the plan leaves no node that computes in {default.upper()}."
    fix = "Narrow the overrides, or use another `precision.default` or mode fp32."
    return [Finding(code="no-low-precision", severity="error", message=message, fix=fix)]
