"""Fits a plan's builder settings to the TensorRT at hand, and says where a plan differs from what was asked for."""

from orchestrator.core.choices import BuildChoices
from orchestrator.core.findings import Finding, listing
from orchestrator.graph.plan import Plan, Policy
from orchestrator.search.candidate import Candidate
from orchestrator.targets.release import ANY_RTX, Release, Since

_FIRST_RELEASE = {"optimization_level": Since((8, 6), ANY_RTX), "aux_streams": Since((8, 6), ANY_RTX)}
"""Every release has the other settings."""


def usable_on(release: Release | None, choices: BuildChoices) -> BuildChoices:
    """The choices without those that the release lacks. None is a release that is not known."""
    if release is None:
        return choices
    lacking = [name for name, since in _FIRST_RELEASE.items() if not release.has(since)]
    return choices.model_copy(update=dict.fromkeys(lacking))


def dropped_quantisation(asked: Policy, plan: Plan) -> list[Finding]:
    """A warning, if the plan does without the 8-bit type that the recipe has `asked` for."""
    if plan.policy.default == asked.default:
        return []
    wanted, got = asked.default.upper(), plan.policy.default.upper()
    message = f"The engine is {got}, since no {wanted} plan was found that passes and is as fast on the target."
    fix = f"Use `precision.default: {plan.policy.default}`, or a larger batch. Overrides keep their nodes in {wanted}."
    return [Finding(code="quantising-is-slower", message=message, fix=fix)]


def unused_choices(candidate: Candidate, plan: Plan, usable: BuildChoices) -> list[Finding]:
    """A warning, if the candidate's plan or its `usable` builder settings lack something that it asks for."""
    unused = [f"builder.{name}" for name, value in candidate.builder if value != getattr(usable, name)]
    if candidate.quantisation.mode != plan.policy.quantisation.mode:
        unused.append("implicit INT8")
    if not unused:
        return []
    message = f"The locked plan is built without {listing(unused)}, which this target cannot use."
    fix = "Run `trt-recipe tune` here, to find the fastest plan for this target."
    return [Finding(code="choice-not-used", message=message, fix=fix)]
