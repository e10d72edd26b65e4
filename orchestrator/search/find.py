"""The whole search: a plan that meets the thresholds in emulation, then on engines, and then a faster one."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.core import report
from orchestrator.core.findings import Finding
from orchestrator.graph.emulation.session import CannotRunError
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.engines import BuiltEngines
from orchestrator.search.goal import Goal
from orchestrator.search.in_emulation import EmulatedSearch
from orchestrator.search.leads import Leads
from orchestrator.search.offers import Offers
from orchestrator.search.on_engines import EngineSearch
from orchestrator.search.proposal import Proposal
from orchestrator.search.speed import SpeedSearch

_CLEAR_MISS, _FEW_SAMPLES = 1.5, 4
_EMULATION_SHARE = 0.4
_CLEARLY = 1.05


@dataclass(frozen=True)
class Found:
    best: Outcome
    """If none passed, the plan that shows why."""
    tried: list[report.Candidate]
    latency_ms: float | None = None
    gains: dict[str, float] = field(default_factory=dict)
    speedup: float | None = None
    findings: list[Finding] = field(default_factory=list)
    unseen: list[Candidate] = field(default_factory=list)
    """Where none passed: those that might have, but whose engines did not build or run."""


class Search:
    def __init__(self, emulated: EmulatedSearch, offers: Offers, plain: Candidate, goal: Goal) -> None:
        """`plain` holds only what the recipe itself asks for."""
        self._emulated, self._offers, self._plain, self._goal = emulated, offers, plain, goal
        self._space, self._budget, self._margin = emulated.space, emulated.budget, emulated.margin
        self._start = self._space.protected(plain)
        self._engines = BuiltEngines(emulated.evaluator, emulated.samples.apart(), self._budget, emulated.progress)
        self._on_engines = EngineSearch(emulated, self._engines, offers, self._start, goal)
        leads = Leads(offers, self._engines)
        self._speed = SpeedSearch(self._engines, offers, leads, self._on_engines.fp32, self._margin)
        self._has_gpu = bool(emulated.evaluator.parallel_builds and self._budget.builds_left)
        self._proposal = Proposal(
            emulated, offers if self._has_gpu else None, plain, self._start, self._on_engines.fp32
        )
        if self._has_gpu:
            emulated.time_share = _EMULATION_SHARE

    def run(self, last: Candidate | None = None) -> Found:
        """`last` is the plan found before the recipe changed. It is kept if it is still needed and still enough."""
        last = last if last and last.raised else None
        # Where builds are quick and nothing comes near overflow, emulation would only delay the engine's verdict.
        if self._has_gpu and not self._engines.slow_builds and self._start == self._plain:
            build, begin = partial(self._engines.build, [self._plain]), partial(self._begin, solve=last is None)
            self._emulated.evaluator.side_by_side(build, begin)
            if (outcome := self._engines.outcomes.get(self._plain)) and self._margin.holds(outcome):
                return self._faster(outcome)
        try:
            return self._beyond_plain(last)
        except CannotRunError:  # A model with plugins has only its plain engine.
            if found := self._passed_plain():
                return found
            raise

    def _begin(self, *, solve: bool) -> None:
        """While the plain engine is built. It goes on only if a first look shows that this engine will not do."""
        with suppress(CannotRunError):
            few = len(self._emulated.samples.all_labels) <= _FEW_SAMPLES
            if solve and (self._proposal.plain() if few else self._emulated.screen(self._plain)).ratio > _CLEAR_MISS:
                self._proposal.solved()

    def _beyond_plain(self, last: Candidate | None) -> Found:
        proposal = self._proposal
        if found := self._accept(proposal.plain()):
            return found
        if last is not None:
            kept = self._space.protected(last if self._has_gpu else replace(last, rewrites=self._plain.rewrites))
            if found := self._accept(self._emulated.check(kept.named("the last plan"))):
                return found
        solved = proposal.solved()
        if proposal.emulated_floor > 1:
            return self._passed_plain() or self._give_up("fp32-misses", _even_fp32(solved.ratio, "in emulation"))
        if solved.passed and not self._space.lowers(solved.candidate):
            if found := self._on_engine(self._start):
                return found
            if proposal.predicted_floor > 1:
                where = "by the predicted engine, whose FP32 products use TF32"
                return self._give_up("no-plan", _even_fp32(proposal.predicted_floor, where), "Loosen the thresholds.")
            name = self._space.policy.default.upper()
            return self._give_up("no-plan", f"The only plan found that meets the thresholds leaves nothing in {name}.")
        if self._has_gpu and (solved.passed or self._budget.cut_short):
            return self._by_engines(solved)
        if solved.passed:
            return self._found(proposal.with_room(solved))
        return self._passed_plain() or self._give_up("no-plan")

    def _on_engine(self, candidate: Candidate) -> Found | None:
        """A fused kernel rounds less often than emulation does, so an engine can pass where that misses."""
        self._engines.build([candidate] if self._has_gpu else [])
        return self._faster(self._engines.outcomes[candidate]) if self._engines.passed(candidate) else None

    def _passed_plain(self) -> Found | None:
        """It lacks the margin, but no other plan passes at all."""
        return self._on_engine(self._plain) if self._plain in self._engines.outcomes else None

    def _accept(self, emulated: Outcome) -> Found | None:
        if self._has_gpu and self._margin.holds(emulated):
            self._engines.build([emulated.candidate])
        if outcome := self._engines.outcomes.get(emulated.candidate):
            return self._faster(outcome) if self._margin.holds(outcome) else None
        enough = self._emulated.suffices(emulated) and self._proposal.verdict_agrees(emulated)
        return self._found(emulated) if enough else None

    def _by_engines(self, solved: Outcome) -> Found:
        self._emulated.evaluator.predicts = True  # What an engine lacks is traced with its sums.
        if best := self._on_engines.run(solved.candidate.named("by sensitivity"), self._build_ahead):
            return self._faster(best)
        if miss := self._on_engines.fp32_miss():
            return self._give_up("fp32-misses", _even_fp32(miss.ratio, "on an engine, where FP32 products use TF32"))
        if solved.passed and not self._engines.outcomes and (whole := self._emulated.check(solved.candidate)).passed:
            return self._found(whole)
        return self._give_up("no-plan")

    def _build_ahead(self, lead: Candidate) -> None:
        """A large model's rounds are long, so the first for speed does not wait until `lead` has passed."""
        if self._engines.can_build_ahead and self._engines.ran(self._plain):
            self._engines.build_ahead(lead, self._speed.first_round(lead, self._engines.outcomes[self._plain]))

    def _faster(self, passing: Outcome) -> Found:
        self._budget.close_reserve()
        fastest = self._speed.run(passing.candidate, self._goal)
        notes, found = self._against_fp32(fastest.candidate), self._found(self._engines.outcomes[fastest.candidate])
        return replace(found, gains=fastest.gains, speedup=fastest.speedup, findings=found.findings + notes)

    def _against_fp32(self, best: Candidate) -> list[Finding]:
        fp32 = self._on_engines.fp32
        if not self._engines.passed(fp32) or self._space.lowers(fp32):
            return []
        timings = self._engines.time([best, fp32])
        if timings.gain(fp32, best) < _CLEARLY:
            return []
        times = f"{timings.of[fp32].ms:.3g} ms against this plan's {timings.of[best].ms:.3g} ms"
        fix = "Use `precision.mode: fp32`, or a larger batch."
        return [Finding(code="slower-than-fp32", message=f"The FP32 engine also passes, and took {times}.", fix=fix)]

    def _give_up(self, code: str, message: str | None = None, fix: str | None = None) -> Found:
        within = " within `precision.budget`" if self._budget.cut_short else ""
        fix = "Loosen the thresholds, or check the reference." if code == "fp32-misses" else fix
        finding = Finding(
            code=code,
            severity="error",
            message=message or f"No plan met the thresholds{within}.",
            fix=fix or "Loosen the thresholds, raise `precision.budget`, or use `precision.mode: fp32`.",
        )
        shown = Outcome(self._start, math.inf, "engine" if self._engines.outcomes else "emulation")
        unseen = [one for one in self._engines.outcomes if not self._engines.ran(one)]
        return Found(shown, self._tried(None), findings=[finding], unseen=unseen)

    def _found(self, best: Outcome) -> Found:
        thin = self._margin.held_out and self._emulated.evaluator.predicts and best.ratio * math.sqrt(best.spread) > 1
        notes = [_thin_margin(best)] if thin else []
        return Found(best, self._tried(best), self._engines.latencies.get(best.candidate), findings=notes)

    def _tried(self, best: Outcome | None) -> list[report.Candidate]:
        """A plan that was emulated several times is listed once, with its worst result."""
        emulated: dict[Candidate, Outcome] = {}
        for outcome in self._emulated.outcomes:
            known = emulated.get(outcome.candidate)
            if known is None or outcome is best or (known is not best and outcome.ratio > known.ratio):
                emulated[outcome.candidate] = outcome
        return [
            report.Candidate(
                label=one.candidate.label,
                evidence=one.evidence,
                raised_nodes=len(one.candidate.raised),
                error_ratio=one.ratio if math.isfinite(one.ratio) else None,
                passed=one.passed,
                latency_ms=self._engines.latencies.get(one.candidate) if one.evidence == "engine" else None,
                chosen=one is best,
                failure=one.failure,
            )
            for one in (*emulated.values(), *self._engines.outcomes.values(), *self._engines.ahead.values())
        ]


def _thin_margin(best: Outcome) -> Finding:
    message = (
        f"The plan's error is {best.ratio:.0%} of the thresholds, and the calibration samples differ so much that "
    )
    message += (
        f"others may reach {best.ratio * best.spread:.0%}. No plan was found that leaves that room at a fair cost."
    )
    return Finding(code="thin-margin", message=message, fix="Loosen the thresholds, or add calibration samples.")


def _even_fp32(ratio: float, where: str) -> str:
    by = f" by {ratio:.3g} times" if math.isfinite(ratio) else ""
    return f"Even with every node in FP32 that no override holds lower, the thresholds are missed{by} {where}."
