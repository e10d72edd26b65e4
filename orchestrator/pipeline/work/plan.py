"""Makes the precision plan and lowers it."""

from orchestrator.core.findings import Finding
from orchestrator.core.tensors import Precision
from orchestrator.graph.files import save_model
from orchestrator.graph.outline import ModelFacts
from orchestrator.graph.plan import Plan
from orchestrator.pipeline.results import RESULT, Notes, Planned
from orchestrator.pipeline.task import Job
from orchestrator.pipeline.work.bench import open_bench, outline_of, selections
from orchestrator.recipe.lock import Tuning
from orchestrator.search.lock_form import unpack


def check(job: Job) -> None:
    selections(job, outline_of(job))
    Notes().save(job.out / RESULT)


def lower(job: Job) -> None:
    """Write the typed graph and, for weak typing, the network that the constraints apply to."""
    bench = open_bench(job)
    proposal = unpack(Tuning.model_validate(job.params["search"]), bench)
    plan = bench.plan(proposal)
    save_model(bench.typed(plan, proposal), job.out / "graph")
    if plan.policy.weak:
        save_model(bench.weak(plan), job.out / "network")
    plan.save(job.out / "plan.json")
    types: set[Precision] = {
        kind for name in plan.nodes for kind in (plan.float_type(name), plan.nodes[name].precision)
    }
    if ModelFacts.load(job.files["model"] / RESULT).quantised:
        types.add("int8")
    Planned(
        summary=plan.summary(job.params["mode"]),
        types=sorted(types),
        pins=plan.pins() if plan.policy.weak else {},
        findings=plan.findings + _nothing_lowered(plan),
    ).save(job.out / RESULT)


def _nothing_lowered(plan: Plan) -> list[Finding]:
    default = plan.policy.default
    if plan.uses_default():
        return []
    message = f"The engine was to be {default.upper()}, but the plan leaves no node that computes in {default.upper()}."
    fix = "Narrow the overrides, or use another `precision.default` or mode fp32."
    return [Finding(code="no-low-precision", severity="error", message=message, fix=fix)]
