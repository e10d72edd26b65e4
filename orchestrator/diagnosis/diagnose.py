"""Explains why a plan misses its gate in emulation."""

import math

from orchestrator.core.findings import Finding, listing
from orchestrator.core.measurements import Comparison
from orchestrator.core.report import Diagnosis, NodeError
from orchestrator.diagnosis.advice import overrides_text
from orchestrator.graph.precision.constants import FP16_MAX
from orchestrator.graph.values import has_subgraphs, name_of
from orchestrator.search.blame import Blame
from orchestrator.search.candidate import Proposal
from orchestrator.search.costs import flops
from orchestrator.search.hazards import Hazard
from orchestrator.search.in_emulation import AIM, Descent
from orchestrator.search.min_cut import ladder

_MOST_HAZARDS = 5
_MOST_NAMED = 12
_MOST_NODES = 200
_CHEAP_FLOPS, _CHEAP_NODES = 1e9, 300
_CLEARLY = 1.5
_FIX = "Give these nodes more precision: by overrides, or by the search (`precision.auto`, `trt-recipe tune`)."


def diagnose(
    descent: Descent, proposal: Proposal, missed: Comparison, *, thorough: bool
) -> tuple[Diagnosis, list[Finding]]:
    """A brief diagnosis takes a few passes over the worst sample. A thorough one also tests its advice."""
    return _Inquiry(descent, descent.bench.as_planned(proposal), missed).run(thorough)


class _Inquiry:
    def __init__(self, descent: Descent, proposal: Proposal, missed: Comparison) -> None:
        self._descent, self._bench, self._exam, self._proposal = descent, descent.bench, descent.exam, proposal
        self._index, self._ratio = self._exam.hardest(missed), self._exam.ratio(missed)
        self._sample = self._exam.labels[self._index]
        descent.progress(f"tracing the error on {self._sample}")
        self._traced = descent.emulator.trace(proposal, self._index)
        emulated = self._exam.ratio(self._traced.comparison)
        self._scale = self._ratio / emulated if 0 < emulated < self._ratio < math.inf else 1.0
        """How much worse than emulation the miss is, where it was measured on an engine."""

    def run(self, thorough: bool) -> tuple[Diagnosis, list[Finding]]:
        rows = sorted(self._traced.blame.nodes, key=lambda row: (-(row.blame or 0), row.relative_error is not None))
        if self._ratio <= 1:
            return Diagnosis(nodes=rows[:_MOST_NODES]), []
        hazards = [hazard for hazard in self._bench.hazards(self._proposal) if hazard.code != "low-headroom"]
        safe = self._bench.protected(self._proposal) if hazards else self._proposal
        left = self._screen(safe) if hazards else self._ratio
        tested = self._tested_remedy() if thorough or self._worth_testing() else None
        findings = self._interface_findings()
        findings += [hazard.finding("error") for hazard in self._harmful(hazards, tested or safe, left)]
        remedy = safe
        if left > 1:
            blame = self._descent.emulator.trace(safe, self._index).blame if hazards else self._traced.blame
            findings += self._rounding(blame, safe, tested, left)
            rungs = ladder(self._bench.units, self._bench.plan(safe), blame)
            enough = next((rung for rung in rungs if rung.error * left <= AIM), rungs[-1] if rungs else None)
            remedy = safe.plus(enough.raised) if enough else safe
        added = {name: new for name, new in (tested or remedy).raised.items() if self._proposal.raised.get(name) != new}
        overrides = overrides_text(added, self._bench.outline, tested=tested is not None) if added else None
        return Diagnosis(nodes=rows[:_MOST_NODES], overrides=overrides), findings

    def _screen(self, proposal: Proposal) -> float:
        return self._scale * self._exam.ratio(self._descent.emulator.screen(proposal, [self._index]))

    def _worth_testing(self) -> bool:
        """Tracing stops at control flow and at NaN, and on a small model trials cost next to nothing."""
        nodes, blame = self._bench.units.nodes, self._traced.blame
        work = sum(flops(node, blame.shapes) for node in nodes) * len(self._exam.labels)
        blamed = {row.node for row in blame.nodes if (row.blame or 0) > 0.1} | {blame.broken}
        opaque = any(has_subgraphs(node) and node.name in blamed for node in nodes)
        return opaque or (work < _CHEAP_FLOPS and len(nodes) < _CHEAP_NODES)

    def _tested_remedy(self) -> Proposal | None:
        if self._descent.check("the plan", self._proposal).ratio <= 1:
            return None
        start = self._bench.protected(self._proposal)
        if self._descent.screen("everything in FP32", start.plus(self._bench.units.everything())).ratio > 1:
            return None
        solved = self._descent.solve(start)
        return solved.proposal if solved.ratio <= 1 else None

    def _harmful(self, hazards: list[Hazard], remedy: Proposal, left: float) -> list[Hazard]:
        """Some overflow does no harm, such as Exp's in a sigmoid. Each is tested by taking its protection away."""
        if not hazards:
            return []
        bar, suspects = max(1.0, _CLEARLY * self._screen(remedy)), hazards[: 2 * _MOST_HAZARDS]
        harmful = []
        for hazard in suspects:
            own = hazard.protection(self._bench.units)
            rest = {name: choice for name, choice in remedy.raised.items() if name not in own}
            if self._screen(remedy.model_copy(update={"raised": rest})) > bar:
                harmful.append(hazard)
        only_together = left <= 1 or _CLEARLY * left <= self._ratio
        return (harmful or (hazards if only_together else []))[:_MOST_HAZARDS]

    def _rounding(self, blame: Blame, safe: Proposal, tested: Proposal | None, ratio: float) -> list[Finding]:
        """What is left with every tensor in range. A tested remedy says which of the blamed nodes matter."""
        named: list[NodeError] = []
        for row in sorted((row for row in blame.nodes if row.blame), key=lambda row: -(row.blame or 0)):
            if len(named) < _MOST_NAMED and sum(each.blame or 0 for each in named) < 0.9:
                named.append(row)
        names = [row.node for row in named]
        cause = f"causes about {sum(row.blame or 0 for row in named):.0%} of the error"
        needed = [name for name in self._bench.units.planner.by_name if tested and name in tested.raised]
        needed = [name for name in needed if name not in safe.raised]
        if needed and not (names and set(names) <= set(needed)):
            kept = [name for name in names if name in needed and not self._is_control_flow(name)]
            names, cause = list(dict.fromkeys(kept + needed))[:_MOST_NAMED], "causes the error"
        if blame.broken is not None:
            names = names or [blame.broken]
            message = f"{blame.broken} gives NaN, infinity or another shape than in FP32 on {self._sample}, though "
            message += "no tensor was seen to leave its range. The cause is rounding at or before "
            message += f"{listing(names)}."
        elif names:
            message = f"Rounding at {listing(names)} {cause} on {self._sample}, which is {ratio:.3g} times the limit."
        else:
            message = "The error does not come from rounding: the model in FP32 differs from the reference too."
            return [Finding(code="reference-mismatch", severity="error", message=message, sample=self._sample)]
        nodes = self._bench.units.planner.model.graph.all_nodes()
        first = next(node.outputs[0].name for node in nodes if node.name == names[0])
        return [
            Finding(
                code="rounding",
                severity="error",
                nodes=names,
                message=message,
                fix=_FIX,
                tensor=first,
                sample=self._sample,
            )
        ]

    def _is_control_flow(self, name: str) -> bool:
        return has_subgraphs(self._bench.units.planner.by_name[name])

    def _interface_findings(self) -> list[Finding]:
        """No choice of nodes helps an input or an output that `precision.io` has made too narrow."""
        peaks = {
            name_of(value): self._bench.ranges.peak(name_of(value)) for value in self._bench.units.planner.boundary()
        }
        return [
            Finding(
                code="overflow",
                severity="error",
                message=f"{name} reaches {peak.value:.4g} on {peak.sample}, and `precision.io` makes it FP16.",
                fix="Remove `precision.io`.",
                tensor=name,
                value=peak.value,
                limit=FP16_MAX,
                sample=peak.sample,
            )
            for name, peak in peaks.items()
            if peak and abs(peak.value) > FP16_MAX
        ]
