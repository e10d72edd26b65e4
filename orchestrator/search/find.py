"""The whole search: a plan that meets the thresholds in emulation, then on engines, and then a faster one."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.core import report
from orchestrator.core.choices import Quantisation
from orchestrator.core.findings import Finding
from orchestrator.graph.emulation.session import CannotRunError
from orchestrator.graph.plan import QUANTISED
from orchestrator.search import findings
from orchestrator.search.accuracy.in_emulation import EmulatedSearch
from orchestrator.search.accuracy.on_engines import EngineSearch
from orchestrator.search.accuracy.proposal import Proposal
from orchestrator.search.bench import Bench
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.engines import BuiltEngines
from orchestrator.search.goal import Goal
from orchestrator.search.offers import Offers
from orchestrator.search.speed.knob import Knob
from orchestrator.search.speed.rewrites import RewriteKnob
from orchestrator.search.speed.rivals import Rivals
from orchestrator.search.speed.search import SpeedSearch

_EMULATION_SHARE = 0.4
"""The share of the time that emulation gets where engines can run."""
_CLEAR_MISS = 1.5
"""Above this predicted error ratio, the plain engine is not waited for before solving begins."""
_FEW_SAMPLES = 4
_CLEARLY_FASTER = 1.05


@dataclass(frozen=True)
class Found:
    best: Outcome
    """If none passed, the plan that shows why."""
    tried: list[report.Candidate]
    latency_ms: float | None = None
    gains: dict[str, float] = field(default_factory=dict)
    """For each change that was made for speed, the time without it over the time with it."""
    speedup: float | None = None
    """Over the plain plan."""
    own_route_speedup: float | None = None
    """Over the engine of TensorRT's own flags."""
    findings: list[Finding] = field(default_factory=list)
    unseen: list[Candidate] = field(default_factory=list)
    """Where none passed: those that might have, but whose engines did not build or run."""


class Search:
    """Tries the plain plan, the last plan and a solved plan in that order, and speeds up the first that is enough."""

    def __init__(
        self,
        emulated: EmulatedSearch,
        bench: Bench,
        offers: Offers,
        plain: Candidate,
        goal: Goal,
        knobs: Sequence[Knob] = (),
        *,
        on_target: bool = True,
    ) -> None:
        """`plain` holds only what the recipe itself asks for. `knobs` are tried for speed, beside the rewrites.

        Unless the engines run `on_target`, their times do not decide between quantising and not, or how.
        """
        self._emulated = emulated
        self._bench = bench
        self._offers = offers
        self._plain = plain
        self._goal = goal
        self._space = emulated.space
        self._budget = emulated.budget
        self._margin = emulated.margin
        self._start = self._space.protected(plain)
        """The plain plan with every tensor within its type's range."""
        self._has_gpu = bool(bench.parallel_builds and self._budget.builds_left)
        if self._has_gpu:
            emulated.time_share = _EMULATION_SHARE

        self._engines = BuiltEngines(bench, emulated.samples.apart(), self._budget, emulated.progress)
        self._other_knobs = knobs
        self._knobs = [RewriteKnob(offers, self._engines), *knobs]
        self._on_engines = EngineSearch(emulated, self._engines, offers, self._start, goal, self._speed_has_work)
        self._fp32 = self._on_engines.fp32
        self._speed = SpeedSearch(self._engines, self._knobs, self._fp32, self._margin)
        self._rivals = Rivals(self._space, self._engines, plain, self._margin)
        self._on_target = on_target
        self._proposal = Proposal(
            emulated,
            offers,
            plain=plain,
            start=self._start,
            fp32=self._fp32,
            has_gpu=self._has_gpu,
            slow_builds=bench.slow_builds,
        )

    def run(self, last: Candidate | None = None) -> Found:
        """`last` is the plan found before the recipe changed. It is kept if it is still needed and still enough."""
        if last is not None and not (last.raised or last.quantisation.smooth):
            last = None
        # Where builds are quick and nothing comes near overflow, emulation would only delay the engine's verdict.
        if self._has_gpu and not self._bench.slow_builds and self._start == self._plain:
            build_plain = partial(self._engines.build, [self._plain])
            self._bench.side_by_side(build_plain, partial(self._solve_meanwhile, last))
            outcome = self._engines.outcomes.get(self._plain)
            if outcome and self._margin.holds(outcome):
                return self._speed_up(outcome)
        try:
            return self._accept(self._proposal.plain()) or self._accept_last(last) or self._solve()
        except CannotRunError:  # A model with plugins cannot be emulated, and has only its plain engine.
            if found := self._plain_without_margin():
                return found
            raise

    def _solve_meanwhile(self, last: Candidate | None) -> None:
        """Use the CPU while the plain engine is built, if a first look shows that this engine will clearly miss."""
        if last is not None:
            return  # The last plan is tried before any other is solved.
        with suppress(CannotRunError):
            has_few_samples = len(self._emulated.samples.all_labels) <= _FEW_SAMPLES
            first_look = self._proposal.plain() if has_few_samples else self._emulated.screen(self._plain)
            if first_look.ratio > _CLEAR_MISS:
                self._proposal.solved()

    def _accept(self, emulated: Outcome) -> Found | None:
        """The result, if this plan is enough: on its engine where it gets one, and otherwise as emulated."""
        if self._has_gpu and self._margin.holds(emulated):
            self._engines.build([emulated.candidate])
        if on_engine := self._engines.outcomes.get(emulated.candidate):
            return self._speed_up(on_engine) if self._margin.holds(on_engine) else None
        if self._emulated.suffices(emulated) and self._proposal.verdict_agrees(emulated):
            return self._result(emulated)
        return None

    def _accept_last(self, last: Candidate | None) -> Found | None:
        """The result, if the last plan is enough with the rewrites that the recipe now allows and asks for."""
        if last is None:
            return None
        if not self._has_gpu:  # Only an engine can show that what was chosen for speed still pays.
            last = Candidate(last.raised, quantisation=last.quantisation)
        # A rival, or another placement, has to win again.
        last = replace(last, quantisation=Quantisation(smooth=last.quantisation.smooth))
        allowed = {name: sites for name, sites in last.rewrites.items() if name in self._offers.names}
        last = replace(last, rewrites={**allowed, **self._plain.rewrites}).plus(self._plain.raised)
        return self._accept(self._emulated.check(self._space.protected(last).named("the last plan")))

    def _solve(self) -> Found:
        solved = self._proposal.solved()
        if self._proposal.emulated_floor > 1:
            return self._plain_without_margin() or self._give_up(findings.fp32_misses(solved.ratio, "in emulation"))
        if solved.passed and not self._space.lowers(solved.candidate):
            # Engines quantise exactly as emulation does, so only a floating-point plan can do better there.
            found = None if self._space.policy.default in QUANTISED else self._accept_on_engine(self._start)
            return found or self._accept_a_rival(solved.candidate) or self._give_up(self._only_fp32_passes())
        if self._has_gpu and (solved.passed or self._budget.cut_short):
            return self._solve_on_engines(solved)
        if solved.passed:
            return self._result(self._proposal.with_room(solved))
        return self._plain_without_margin() or self._give_up(findings.no_plan(self._budget))

    def _solve_on_engines(self, solved: Outcome) -> Found:
        best = self._on_engines.run(solved.candidate.named("by sensitivity"), self._build_ahead)
        if best:
            return self._speed_up(best, aimed_at_engines=True)
        if found := self._accept_a_rival(solved.candidate):
            return found
        if miss := self._on_engines.fp32_miss():
            return self._give_up(findings.fp32_misses(miss.ratio, "on an engine, where FP32 MatMuls use TF32"))
        if solved.passed and not self._engines.outcomes:  # No time was left for any build.
            checked = self._emulated.check(solved.candidate, predicts=True)
            if checked.passed:
                return self._result(checked, aimed_at_engines=True)
        return self._give_up(findings.no_plan(self._budget))

    def _accept_on_engine(self, candidate: Candidate) -> Found | None:
        """The result, if the candidate's engine passes, even without the margin.

        A fused kernel rounds less often than emulation does, so an engine can pass where that misses.
        """
        if self._has_gpu:
            self._engines.build([candidate])
        return self._speed_up(self._engines.outcomes[candidate]) if self._engines.passed(candidate) else None

    def _accept_a_rival(self, solved: Candidate) -> Found | None:
        """Where no plan passes. FP16 in place of 8 bits still may, and so may TensorRT's own choice of types."""
        rivals = dict.fromkeys([*self._rivals.of(self._start), *self._rivals.of(solved)])
        for rival in rivals if self._on_target else ():
            if self._space.lowers(rival) and (found := self._accept_on_engine(rival)):
                return found
        return None

    def _plain_without_margin(self) -> Found | None:
        """The last resort where no other plan passes at all: the plain engine, if it was built and passes."""
        return self._accept_on_engine(self._plain) if self._plain in self._engines.outcomes else None

    def _only_fp32_passes(self) -> Finding:
        if self._proposal.predicted_floor > 1:
            return findings.fp32_predicted_to_miss(self._proposal.predicted_floor)
        return findings.nothing_left_low(self._space.policy.default)

    def _speed_has_work(self) -> bool:
        return any(knob.has_offers() for knob in self._knobs)

    def _build_ahead(self, lead: Candidate) -> None:
        """Build the first engines for speed beside `lead`, before it has passed. A large model's rounds are long."""
        if self._engines.can_build_ahead and self._engines.ran(self._plain):
            self._engines.build_ahead(lead, self._speed.first_round(lead, self._engines.outcomes[self._plain]))

    def _speed_up(self, passing: Outcome, *, aimed_at_engines: bool = False) -> Found:
        """The result of the search for speed, from an engine that passes."""
        self._budget.close_reserve()
        start = passing.candidate
        if self._on_target:
            self._rivals.build(start)
        if self._on_target and self._bench.slow_builds:
            # First find how to quantise, and whether to, so that no build of a rewrite goes to a plan that loses.
            start = self._speed.decide(start, self._other_knobs)
            start = self._rivals.faster_than(start) or start
        fastest = self._speed.run(start, self._goal)
        if rival := self._rivals.faster_than(fastest.candidate):
            fastest = self._speed.run(rival, self._goal)
        over_own_route = self._rivals.gain_over_own_route(fastest.candidate)
        # A build takes minutes where TensorRT has its own route, and the report's speed-up is over that.
        over_plain = self._speed.gain_over_plain(fastest.candidate, may_build=over_own_route is None)
        against_fp32 = self._against_fp32(fastest.candidate)
        found = self._result(self._engines.outcomes[fastest.candidate], aimed_at_engines=aimed_at_engines)
        return replace(
            found,
            gains=fastest.gains,
            speedup=over_plain,
            own_route_speedup=over_own_route,
            findings=found.findings + against_fp32,
        )

    def _against_fp32(self, best: Candidate) -> list[Finding]:
        """A warning, if an engine with everything in FP32 was built, passes, and is clearly faster."""
        if not self._engines.passed(self._fp32) or self._space.lowers(self._fp32):
            return []
        timings = self._engines.time([best, self._fp32])
        if timings.gain(self._fp32, best) < _CLEARLY_FASTER:
            return []
        return [findings.slower_than_fp32(timings.of[best].ms, timings.of[self._fp32].ms)]

    def _result(self, best: Outcome, *, aimed_at_engines: bool = False) -> Found:
        """`aimed_at_engines` says that the plan sought its margin on engines, even if emulation stopped predicting."""
        sought_margin = self._margin.held_out and (aimed_at_engines or self._emulated.predicts)
        is_thin = sought_margin and best.ratio * math.sqrt(best.spread) > 1
        warnings = [findings.thin_margin(best)] if is_thin else []
        return Found(best, self._tried(best), self._engines.latencies.get(best.candidate), findings=warnings)

    def _give_up(self, why: Finding) -> Found:
        shown = Outcome(self._start, math.inf, "engine" if self._engines.outcomes else "emulation")
        unseen = [candidate for candidate in self._engines.outcomes if not self._engines.ran(candidate)]
        return Found(shown, self._tried(None), findings=[why], unseen=unseen)

    def _tried(self, best: Outcome | None) -> list[report.Candidate]:
        """The report's rows. A plan that was emulated several times has one: the chosen outcome, or else its worst."""
        emulated: dict[Candidate, Outcome] = {}
        for outcome in self._emulated.outcomes:
            known = emulated.get(outcome.candidate)
            if known is None or outcome is best or (known is not best and outcome.ratio > known.ratio):
                emulated[outcome.candidate] = outcome

        rows = []
        for outcome in (*emulated.values(), *self._engines.outcomes.values(), *self._engines.ahead.values()):
            row = report.Candidate(
                label=outcome.candidate.label,
                evidence=outcome.evidence,
                raised_nodes=len(outcome.candidate.raised),
                error_ratio=outcome.ratio if math.isfinite(outcome.ratio) else None,
                passed=outcome.passed,
                latency_ms=self._engines.latencies.get(outcome.candidate) if outcome.evidence == "engine" else None,
                chosen=outcome is best,
                failure=outcome.failure,
            )
            rows.append(row)
        return rows
