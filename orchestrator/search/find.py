"""Finds the cheapest plan that meets the gate: by emulation, and then on engines where a GPU is at hand."""

import math
from collections.abc import Sequence

from orchestrator.core.findings import Finding
from orchestrator.core.report import Candidate, Evidence
from orchestrator.search.candidate import Found, Proposal
from orchestrator.search.in_emulation import Descent, Step
from orchestrator.search.on_engines import Engines, Entrant, Named, Race

_ENGINE_AIM = 0.3  # an engine's error is often two or three times emulation's
_CLEARLY = 1.05
_PLAIN = Proposal()


def search(
    descent: Descent, engines: Engines | None = None, max_builds: int = 0, last: Proposal | None = None
) -> Found:
    """`last` is the plan found before the recipe changed. It is kept if it is still needed and still enough."""
    return _Search(descent, engines, max_builds).run(last)


class _Search:
    def __init__(self, descent: Descent, engines: Engines | None, max_builds: int) -> None:
        self._descent, self._bench = descent, descent.bench
        self._start = self._bench.protected(_PLAIN)
        self._race = Race(descent, engines, max_builds, self._start) if engines and max_builds else None

    def run(self, last: Proposal | None) -> Found:
        plain = self._descent.check("plain", _PLAIN)
        if found := self._accept(plain):
            return found
        if last is not None and last.raised:
            kept = self._bench.protected(last)
            if found := self._accept(self._descent.check("the last plan", kept)):
                return found
        if plain.ratio > 1:
            best = self._descent.screen("everything in FP32", self._start.plus(self._bench.units.everything()))
            if best.ratio > 1:
                return self._give_up("fp32-misses", _even_fp32(best.ratio, "in emulation"))
        solved = self._descent.solve(self._start)
        if solved.ratio > 1:
            return self._give_up("no-plan", self._nothing_found())
        if not self._bench.lowers(solved.proposal):
            name = self._bench.policy.default.upper()
            return self._give_up("no-plan", f"The only plan found that meets the thresholds leaves nothing in {name}.")
        return self._on_engines(self._race, solved) if self._race else self._found(solved)

    def _accept(self, step: Step) -> Found | None:
        if step.ratio > 1:
            return None
        if self._race is None:
            return self._found(step)
        passed = [entrant for entrant in self._race.enter([(step.label, step.proposal)]) if entrant.ratio <= 1]
        return self._found(passed[0]) if passed else None

    def _on_engines(self, race: Race, solved: Step) -> Found:
        rungs: list[Named] = [("by sensitivity", solved.proposal)]
        for step in self._descent.climb(solved.proposal, _ENGINE_AIM):
            if step.proposal.identity() != solved.proposal.identity():
                rungs.append((f"by sensitivity, step {len(rungs)} beyond", step.proposal))
            if len(rungs) > 3:
                break
        race.run(rungs)
        fp32 = race.result_of(race.fp32)
        if (winner := race.winner()) is not None:
            return self._found(winner).model_copy(update={"findings": _against_fp32(winner, fp32)})
        if fp32 is not None and fp32.ratio > 1 and fp32.trial.comparison:
            return self._give_up("fp32-misses", _even_fp32(fp32.ratio, "on an engine, where FP32 products use TF32"))
        return self._give_up("no-plan", self._nothing_found())

    def _nothing_found(self) -> str:
        spent = self._descent.out_of_time() or self._race is not None
        return "No plan met the thresholds" + (" within `precision.budget`." if spent else ".")

    def _give_up(self, code: str, message: str) -> Found:
        fix = "Loosen the thresholds, or check the reference." if code == "fp32-misses" else None
        fix = fix or "Loosen the thresholds, raise `precision.budget`, or use `precision.mode: fp32`."
        finding = Finding(code=code, severity="error", message=message, fix=fix)
        evidence: Evidence = "engine" if self._race and self._race.entrants else "emulation"
        return Found(
            proposal=self._start, passed=False, evidence=evidence, candidates=self._tried(None), findings=[finding]
        )

    def _found(self, best: Step | Entrant) -> Found:
        on_engine = isinstance(best, Entrant)
        return Found(
            proposal=best.proposal,
            passed=True,
            evidence="engine" if on_engine else "emulation",
            error_ratio=best.ratio,
            latency_ms=best.trial.latency_ms if isinstance(best, Entrant) else None,
            candidates=self._tried(best),
        )

    def _tried(self, best: Step | Entrant | None) -> list[Candidate]:
        """A plan that was emulated several times is listed once, with its worst result."""
        steps: dict[object, Step] = {}
        for step in self._descent.steps:
            known = steps.get(step.proposal.identity())
            if known is None or step is best or (known is not best and step.ratio > known.ratio):
                steps[step.proposal.identity()] = step
        tries: Sequence[Step | Entrant] = [*steps.values(), *(self._race.entrants if self._race else [])]
        return [
            Candidate(
                label=one.label,
                evidence="engine" if isinstance(one, Entrant) else "emulation",
                raised_nodes=len(one.proposal.raised),
                error_ratio=one.ratio if math.isfinite(one.ratio) else None,
                passed=one.ratio <= 1,
                latency_ms=one.trial.latency_ms if isinstance(one, Entrant) else None,
                chosen=one is best,
                failure=one.trial.failure if isinstance(one, Entrant) else None,
            )
            for one in tries
        ]


def _even_fp32(ratio: float, where: str) -> str:
    by = f" by {ratio:.3g} times" if math.isfinite(ratio) else ""
    return f"Even with every node in FP32 that no override holds lower, the thresholds are missed{by} {where}."


def _against_fp32(winner: Entrant, fp32: Entrant | None) -> list[Finding]:
    if fp32 is None or fp32.computes_low or fp32.ratio > 1 or fp32.ms * _CLEARLY > winner.ms:
        return []
    message = f"The FP32 engine also passes, and took {fp32.ms:.3g} ms against this plan's {winner.ms:.3g} ms."
    return [Finding(code="slower-than-fp32", message=message, fix="Use `precision.mode: fp32`, or a larger batch.")]
