"""Compares an engine's kernels with the plan."""

import json

from orchestrator.engine.audit import audit_engine
from orchestrator.graph.plan import Plan
from orchestrator.pipeline.stages.audit import Result
from orchestrator.pipeline.task import Job


def run(job: Job[None]) -> Result:
    plan = Plan.load(job.files["plan"])
    default = plan.policy.default
    found, findings = audit_engine(
        json.loads(job.files["inspector"].read_bytes()),
        plan.rules,
        plan=plan.precisions(),
        default=None if default in ("fp32", "as-is") else default,
        weak=plan.policy.weak,
        renamed=plan.fused,
    )
    return Result(audit=found, findings=findings)
