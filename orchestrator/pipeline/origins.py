"""Says in a report where in the user's PyTorch code the nodes that it names come from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from orchestrator.core.findings import Finding, listing
from orchestrator.core.report import NodeOrigin
from orchestrator.graph.outline import few_modules
from orchestrator.pipeline.stages import origins

if TYPE_CHECKING:
    from orchestrator.pipeline.attempt import Attempt


def name_modules(attempt: "Attempt") -> None:
    plan, diagnosis = attempt.fields.get("plan"), attempt.fields.get("diagnosis")
    nodes = {name for each in (*attempt.findings, *(plan.groups if plan else ())) for name in each.nodes}
    nodes |= {row.node for row in (diagnosis.nodes if diagnosis else ())}
    if nodes:
        task = origins.task(attempt.context.inputs.prepared.input(), sorted(nodes))
        found = attempt.fields["origins"] = attempt.scheduler.run(task, None).result.origins
        attempt.findings = [_placed(finding, found) for finding in attempt.findings]


def _placed(finding: Finding, found: Mapping[str, NodeOrigin]) -> Finding:
    known = [found[name] for name in finding.nodes if name in found]
    modules = few_modules([origin.module for origin in known if origin.module])
    source, fix = next((origin.source for origin in known if origin.source), None), finding.fix
    if fix and modules and all(found.get(name, NodeOrigin()).module for name in finding.nodes):
        fix = fix.replace(f"Keep {listing(finding.nodes)} in", f"Keep these nodes of {listing(modules)} in")
    return finding.model_copy(update={"modules": modules, "source": source, "fix": fix})
