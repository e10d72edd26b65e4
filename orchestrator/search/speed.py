"""The search for speed: add every rewrite that may pay, then take out those without which the engine is no slower.

Rewrites help and hinder one another, so each is judged beside the others.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.engines import BuiltEngines, Timings
from orchestrator.search.goal import Goal
from orchestrator.search.leads import Leads, Sites
from orchestrator.search.margin import Margin
from orchestrator.search.offers import Offers

_MOST_ROUNDS = 4


@dataclass(frozen=True)
class Fastest:
    candidate: Candidate
    gains: dict[str, float] = field(default_factory=dict)
    """For each rewrite, the time without it over the time with it. Left out where no such pair passed."""
    speedup: float | None = None
    """Over the plain plan. None if this is the plain plan, or if that has no engine."""


class SpeedSearch:
    def __init__(self, engines: BuiltEngines, offers: Offers, leads: Leads, fp32: Candidate, margin: Margin) -> None:
        self._engines, self._offers, self._leads, self._fp32 = engines, offers, leads, fp32
        self._plain, self._margin, self._start_ratio = Candidate(), margin, 0.0
        self._seen: dict[str, list[bool]] = defaultdict(list)
        """For each rewrite, whether it paid, each time that a plan was timed with and without it."""
        self._gains: dict[str, float] = {}
        self._foreseen: dict[Candidate, Sites] = {}

    def first_round(self, start: Candidate, like: Outcome) -> list[Candidate]:
        """What `run` will build first, should `start` pass. `like` lends it a profile."""
        likely = self._foreseen[start] = self._leads.find(replace(like, candidate=start))[0]
        return self._family(self._adding(start, self._affordable(start, likely), likely))

    def run(self, start: Candidate, goal: Goal) -> Fastest:
        """`start` has passed on an engine. Long shots are tried only while the goal is missed."""
        self._start_ratio = self._engines.outcomes[start].ratio
        foreseen = self._foreseen.get(start, {})
        best = self._improve(Fastest(start), foreseen) if foreseen else Fastest(start)
        leads = self._leads.find(self._engines.outcomes[start])
        likely, long_shots = ({name: sites for name, sites in each.items() if name not in foreseen} for each in leads)
        if likely or not foreseen:
            best = self._improve(best, likely)
        if long_shots and self._misses(best.candidate, goal):
            best = self._improve(best, long_shots)
        for thinner in self._leads.less_one_kind(best.candidate):
            if self._misses(best.candidate, goal):
                best = self._settle(best, thinner(best.candidate))
        return self._against_plain(best)

    def _improve(self, best: Fastest, fresh: Sites) -> Fastest:
        names = self._affordable(start := best.candidate, fresh)
        best = self._settle(best, full := self._adding(start, names, fresh))
        if len(names) > 2 and not any(map(self._ok, self._family(full))):
            # At least two of them spoil the engine, so leaving out one has shown nothing.
            singles = {name: self._adding(start, [name], fresh) for name in names}
            self._engines.build(singles.values())
            best = self._settle(best, self._adding(start, [name for name in names if self._ok(singles[name])], fresh))
        rest = {name: sites for name, sites in fresh.items() if name not in names}
        return self._improve(best, rest) if names and rest else best

    def _affordable(self, start: Candidate, fresh: Sites) -> list[str]:
        """As many at once as the budget can judge, the most hopeful first."""
        names = list(fresh)
        while names and not self._engines.affords([start, *self._family(self._adding(start, names, fresh))]):
            names.pop()
        return names

    def _settle(self, best: Fastest, favourite: Candidate) -> Fastest:
        """Move on from `favourite` until a plan is reached in which every rewrite has been seen to pay."""
        tried, challenger = [], best.candidate
        for _ in range(_MOST_ROUNDS):
            tried.append(favourite)
            self._engines.build(family := self._family(favourite))
            known = [best.candidate, *self._lacking_one(best.candidate).values(), challenger, *family]
            if len(rivals := list(filter(self._ok, dict.fromkeys(known)))) < 2:
                break
            timings = self._time(rivals)
            best = self._fastest_proven(rivals, timings) or best
            self._engines.best_so_far = self._progress(best.candidate, timings)
            # Two rewrites may each be idle only beside the other, so the fastest of the rest stays in the race.
            rest = (each for each in rivals if each not in tried)
            challenger = min(rest, key=lambda each: timings.of[each].ms, default=best.candidate)
            lean = self._without_idle(favourite, timings)
            favourite = challenger if lean in (*tried, best.candidate) else lean
            if favourite is challenger and not timings.beats(challenger, best.candidate):
                break
        return best

    def _without_idle(self, candidate: Candidate, timings: Timings) -> Candidate:
        lean = candidate
        for name, other in self._lacking_one(candidate).items():
            if self._ok(candidate) and self._ok(other) and not timings.beats(candidate, other):
                lean = self._offers.without(lean, name).named("with the rewrites that paid")
        return lean

    def _fastest_proven(self, rivals: list[Candidate], timings: Timings) -> Fastest | None:
        """Where the budget ended before a plan was built without one of its rewrites, other plans speak for that."""
        verdicts: dict[Candidate, dict[str, bool | None]] = {each: {} for each in rivals}
        for whole in rivals:
            for name, less in self._lacking_one(whole).items():
                needed = less in self._engines.outcomes and not self._ok(less)
                pays = needed or (timings.beats(whole, less) if less in timings.of else None)
                verdicts[whole][name] = pays
                self._seen[name] += [] if pays is None else [pays]
                self._gains |= {name: timings.gain(whole, less)} if pays and not needed else {}
        trusted = {name for name, seen in self._seen.items() if seen and all(seen) and not self._engines.builds_left}
        proven = [
            each
            for each in rivals
            if all(name in trusted if pays is None else pays for name, pays in verdicts[each].items())
        ]
        if not proven:
            return None
        best = min(timings.fastest(proven), key=lambda each: (len(each.rewrites), timings.of[each].ms))
        gains = {name: self._gains[name] for name, pays in verdicts[best].items() if not pays and name in self._gains}
        lacking = self._lacking_one(best).items()
        return Fastest(best, gains | {name: timings.gain(best, other) for name, other in lacking if self._ok(other)})

    def _misses(self, candidate: Candidate, goal: Goal) -> bool:
        if goal.min_speedup:
            self._engines.build([self._fp32])
        compared = [self._fp32] if goal.min_speedup and self._engines.ran(self._fp32) else []
        if not compared and not goal.max_latency_ms:
            return False
        return goal.missed_by(candidate, self._fp32, self._engines.time([candidate, *compared]))

    def _against_plain(self, best: Fastest) -> Fastest:
        if best.candidate != self._plain:
            self._engines.build([self._plain], optional=True)
        if best.candidate == self._plain or not self._engines.ran(self._plain):
            return best
        return replace(best, speedup=self._time([best.candidate]).gain(best.candidate, self._plain))

    def _time(self, rivals: list[Candidate]) -> Timings:
        return self._engines.time([*rivals, *filter(self._engines.ran, [self._plain])])

    def _progress(self, best: Candidate, timings: Timings) -> str:
        gained = best != self._plain and self._plain in timings.of
        gain = f", {timings.gain(best, self._plain):.2f} times the plain plan's speed" if gained else ""
        return f"; the best so far takes {timings.of[best].ms:.3g} ms{gain}"

    def _ok(self, candidate: Candidate) -> bool:
        outcome = self._engines.outcomes.get(candidate)
        return outcome is not None and (self._margin.mostly_holds(outcome) or outcome.ratio <= self._start_ratio)

    def _adding(self, candidate: Candidate, names: Iterable[str], sites: Sites) -> Candidate:
        for name in names:
            free = self._offers.free_sites(candidate, name)
            wider = self._offers.adding(candidate, name, [site for site in sites[name] if site in free])
            several = candidate.rewrites.keys() - {name}
            candidate = wider.named("with all that may pay" if several else f"with {name}")
        return candidate

    def _family(self, candidate: Candidate) -> list[Candidate]:
        """All that has to be built to judge it."""
        return [candidate, *self._lacking_one(candidate).values(), *self._offers.swapped(candidate)]

    def _lacking_one(self, candidate: Candidate) -> dict[str, Candidate]:
        names = [name for name in candidate.rewrites if name in self._offers.names]
        return {name: self._offers.without(candidate, name).named(f"without {name}") for name in names}
