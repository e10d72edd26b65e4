"""Explains why a plan misses its gate in emulation."""

import yaml

from orchestrator.accuracy.blame import Blame
from orchestrator.accuracy.descent import AIM, Descent
from orchestrator.accuracy.ladder import ladder
from orchestrator.accuracy.proposal import Proposal
from orchestrator.accuracy.units import Units
from orchestrator.core.findings import Finding, listing
from orchestrator.core.measurements import Comparison
from orchestrator.core.report import Diagnosis, NodeError
from orchestrator.graph.constants import FP16_MAX
from orchestrator.graph.outline import Outline
from orchestrator.graph.plan import Choice

_MOST_HAZARDS = 5
_MOST_NODES = 200


def diagnose(
    descent: Descent, proposal: Proposal, missed: Comparison, *, thorough: bool
) -> tuple[Diagnosis, list[Finding]]:
    """A brief diagnosis takes two passes over the worst sample. A thorough one also tests the overrides it offers."""
    bench, exam = descent.bench, descent.exam
    proposal = bench.as_planned(proposal)
    index, ratio = exam.hardest(missed), exam.ratio(missed)
    descent.progress(f"tracing the error on {exam.labels[index]}")
    blame = descent.emulator.trace(proposal, index).blame
    hazards = [hazard for hazard in bench.hazards(proposal) if hazard.code != "low-headroom"] if ratio > 1 else []
    findings = [hazard.finding("error") for hazard in hazards[:_MOST_HAZARDS]]
    remedy = bench.protected(proposal) if ratio > 1 else proposal
    if ratio > 1 and not hazards:
        rungs = ladder(bench.units, bench.plan(proposal), blame)
        enough = next((rung for rung in rungs if rung.error * ratio <= AIM), rungs[-1] if rungs else None)
        remedy = remedy.plus(enough.raised) if enough else remedy
        findings += _traced_findings(bench.units, blame, exam.labels[index], ratio)
    if thorough:
        remedy = _tested_remedy(descent, proposal, ratio)
    added = {name: choice for name, choice in remedy.raised.items() if proposal.raised.get(name) != choice}
    overrides = overrides_text(added, bench.outline, tested=thorough) if added else None
    return Diagnosis(nodes=_most_telling(blame.nodes), overrides=overrides), findings


def overrides_text(raised: dict[str, Choice], outline: Outline, *, tested: bool) -> str:
    """YAML for `precision:`, with one rule for a kind of block where all of that kind are raised."""
    rules, left = [], dict(raised)
    for kind in dict.fromkeys(block.kind for block in outline.blocks):
        blocks = [block.nodes for block in outline.blocks if block.kind == kind]
        if all(nodes[0] in left and left[nodes[0]].precision == "fp32" for nodes in blocks):
            rules.append({"block": kind, "precision": "fp32"})
            left = {name: choice for name, choice in left.items() if not any(name in nodes for nodes in blocks)}
    rules += [
        {"name": node.name, "precision": left[node.name].precision} for node in outline.nodes if node.name in left
    ]
    note = "met the gate in emulation" if tested else "not tested yet; `trt-recipe diagnose` tests its advice"
    lines = [yaml.safe_dump(rule, default_flow_style=True, sort_keys=False, width=1 << 20).strip() for rule in rules]
    return "\n".join([f"overrides:  # {note}", *(f"  - {line}" for line in lines)])


def _traced_findings(units: Units, blame: Blame, sample: str, ratio: float) -> list[Finding]:
    if blame.broken is not None:
        message = (
            f"{blame.broken} is the first node that gives NaN, infinity or another shape than in FP32, on {sample}."
        )
        return [
            Finding(
                code="overflow", severity="error", nodes=[blame.broken], message=message, sample=sample, limit=FP16_MAX
            )
        ]
    ranked = sorted((row for row in blame.nodes if row.blame), key=lambda row: -(row.blame or 0))
    named: list[NodeError] = []
    while ranked and len(named) < 12 and sum(row.blame or 0 for row in named) < 0.9:
        named.append(ranked.pop(0))
    if not named:
        message = "The error does not come from rounding: the model in FP32 differs from the reference too."
        return [Finding(code="reference-mismatch", severity="error", message=message, sample=sample)]
    names, first = [row.node for row in named], named[0]
    message = (
        f"No tensor leaves its range. Rounding at {listing(names)} causes about "
        f"{sum(row.blame or 0 for row in named):.0%} of the error on {sample}, which is {ratio:.3g} times the limit."
    )
    fix = "Give these nodes more precision: by overrides, or by the search (`precision.auto`, `trt-recipe tune`)."
    return [
        Finding(
            code="rounding",
            severity="error",
            nodes=names,
            message=message,
            fix=fix,
            tensor=units.planner.by_name[first.node].outputs[0].name,
            sample=sample,
        )
    ]


def _most_telling(rows: list[NodeError]) -> list[NodeError]:
    """Those with the most blame, or else the first that break."""
    return sorted(rows, key=lambda row: (-(row.blame or 0), row.relative_error is not None))[:_MOST_NODES]


def _tested_remedy(descent: Descent, proposal: Proposal, ratio: float) -> Proposal:
    if ratio <= 1:
        return proposal
    descent.check("the plan", proposal)
    solved = descent.solve(descent.bench.protected(proposal))
    return solved.proposal if solved.ratio <= 1 else proposal
