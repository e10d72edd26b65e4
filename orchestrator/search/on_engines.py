"""The search for accuracy on engines: build ever more precise plans until one passes, and take the fastest."""

from collections.abc import Iterator, Sequence
from itertools import islice

from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.engines import BuiltEngines
from orchestrator.search.in_emulation import EmulatedSearch
from orchestrator.search.offers import Offers
from orchestrator.search.variations import with_a_stretch_lowered, with_light_nodes_raised

_ROUND = 6
_COMFORTABLE = 0.9


class EngineSearch:
    def __init__(self, emulated: EmulatedSearch, engines: BuiltEngines, offers: Offers, start: Candidate) -> None:
        """`start` holds the range protection, which nothing takes away."""
        self._emulated, self._engines, self._offers, self._start = emulated, engines, offers, start
        self._space, self._units = emulated.space, emulated.space.units
        self.fp32 = start.plus(self._units.everything()).named("everything in FP32")

    def run(self, leads: Sequence[Candidate]) -> Outcome | None:
        """`leads` come from emulation, the cheapest first. It understates an engine's error, so they go further."""
        exact = [self._offers.with_more_accuracy(lead) for lead in leads[:3]]
        first = [leads[0], self.fp32, *exact, self._start.named("ranges only")]
        self._engines.build(self._beside_speed(first) or first[:1])
        if not self._passing():
            self._engines.build(first)
        while not self._passing() and not self._hopeless() and self._engines.outcomes:
            fresh = (each for each in self._more_precise(leads) if each not in self._engines.outcomes)
            if not self._engines.build(islice(fresh, _ROUND)):
                break
        best = self._best()
        if best is not None and self._cost(best) > 2 * self._cost(leads[0]):
            lowered = with_a_stretch_lowered(self._units, best, leads[0], 3)
            self._engines.build(self._beside_speed([each.named("a stretch lowered") for each in lowered]))
            best = self._best()
        return None if best is None else self._engines.outcomes[best]

    def fp32_miss(self) -> Outcome | None:
        """An engine that did not build or run has shown nothing about accuracy."""
        outcome = self._engines.outcomes.get(self.fp32)
        return outcome if outcome and not outcome.passed and outcome.failure is None else None

    def _beside_speed(self, wanted: list[Candidate]) -> list[Candidate]:
        """As many of them as leave the search for speed its share."""
        shared = any(map(self._offers.sites, self._offers.names))
        while wanted and not self._engines.affords(wanted, beside_speed=shared):
            wanted = wanted[:-1]
        return wanted

    def _passing(self) -> list[Candidate]:
        return [each for each in self._engines.outcomes if self._engines.passed(each) and self._space.lowers(each)]

    def _best(self) -> Candidate | None:
        """Among engines that are equally fast within noise, one with room to spare and the least in FP32."""
        passing, outcomes = self._passing(), self._engines.outcomes
        level = self._engines.time(passing).fastest(passing) if len(passing) > 1 else passing
        return min(level, key=lambda one: (outcomes[one].ratio > _COMFORTABLE, self._cost(one)), default=None)

    def _cost(self, candidate: Candidate) -> float:
        return self._emulated.cost(list(candidate.raised))

    def _hopeless(self) -> bool:
        """FP32 is the most that more precision can give, unless a rewrite came close by avoiding TF32."""
        outcomes = self._engines.outcomes.values()
        close = any(each.candidate.rewrites != self._start.rewrites and each.ratio < 2 for each in outcomes)
        return self.fp32_miss() is not None and not close

    def _more_precise(self, leads: Sequence[Candidate]) -> Iterator[Candidate]:
        outcomes = list(self._engines.outcomes.values())
        mixed = [outcome for outcome in outcomes if self._space.lowers(outcome.candidate)] or outcomes
        closest = min(mixed, key=lambda outcome: outcome.ratio).candidate
        yield from (closest.plus(lead.raised).named(lead.label) for lead in leads[1:])
        yield (light := with_light_nodes_raised(self._units, closest).named("light nodes raised"))
        for each in with_a_stretch_lowered(self._units, light, closest, 3):
            yield each.named("most light nodes raised")
        for each in with_a_stretch_lowered(self._units, closest.plus(self.fp32.raised), leads[0], 4):
            yield each.named("FP32 but for one stretch")
