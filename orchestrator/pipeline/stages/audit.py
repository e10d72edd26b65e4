"""Checks an engine's kernels against the plan."""

from orchestrator.core.measurements import Audit
from orchestrator.pipeline.task import Input, Notes, Task


class Result(Notes):
    audit: Audit


def task(inspector: Input, plan: Input) -> Task[Result]:
    return Task("audit", "orchestrator.pipeline.work.audit:run", Result, None, {"inspector": inspector, "plan": plan})
