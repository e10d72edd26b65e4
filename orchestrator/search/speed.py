"""The search for speed: try rewrites on a plan that passes, and keep those without which its engine is slower."""

from dataclasses import dataclass, field

from orchestrator.search.candidate import Candidate
from orchestrator.search.engines import BuiltEngines, Timings
from orchestrator.search.offers import Offers


@dataclass(frozen=True)
class Fastest:
    candidate: Candidate
    gains: dict[str, float] = field(default_factory=dict)
    """For each rewrite, the time without it over the time with it. Left out where no such pair passed."""


class SpeedSearch:
    def __init__(self, engines: BuiltEngines, offers: Offers) -> None:
        self._engines, self._offers = engines, offers

    def run(self, start: Candidate) -> Fastest:
        """`start` has passed on an engine."""
        fresh = [name for name in self._offers.names if name not in start.rewrites and self._offers.sites(name)]
        singles = {name: self._offers.adding(start, name).named(f"with {name}") for name in fresh}
        self._engines.build([*self._lacking_one(start).values(), *singles.values()])
        rivals = self._with_simpler([start, *singles.values()])
        if len(rivals) == 1:
            return Fastest(start)
        timings = self._time(rivals)
        combined = start
        for name, single in singles.items():
            if single in rivals and timings.beats(single, start):
                combined = self._offers.adding(combined, name).named("with the rewrites that paid")
        return self._settle(combined, rivals)

    def _settle(self, favourite: Candidate, rivals: list[Candidate]) -> Fastest:
        """Drop idle rewrites one at a time, since each may be idle only beside another."""
        tried: list[Candidate] = []
        while favourite not in tried:
            tried.append(favourite)
            self._engines.build([favourite, *self._lacking_one(favourite).values()])
            rivals = self._with_simpler([*rivals, favourite, *self._lacking_one(favourite).values()])
            timings = self._time(rivals)
            if self._ok(favourite) and (idle := self._idle(favourite, timings)):
                favourite = min(idle, key=lambda each: timings.of[each].ms)
        busy = [each for each in rivals if not self._idle(each, timings)]
        proven = [each for each in busy if all(r in self._engines.outcomes for r in self._lacking_one(each).values())]
        level = timings.fastest(proven or busy)
        best = min(level, key=lambda each: (len(each.rewrites), timings.of[each].ms))
        lacking = self._lacking_one(best).items()
        return Fastest(best, {name: timings.gain(best, other) for name, other in lacking if self._ok(other)})

    def _with_simpler(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those that passed, with every plan that passed and is one of them less some rewrites."""
        found = [each for each in dict.fromkeys(candidates) if self._ok(each)]
        for each in found:
            found += [other for other in self._lacking_one(each).values() if self._ok(other) and other not in found]
        return found

    def _time(self, rivals: list[Candidate]) -> Timings:
        timings = self._engines.time(rivals)
        self._engines.best_so_far = f"; the best so far takes {min(each.ms for each in timings.of.values()):.3g} ms"
        return timings

    def _ok(self, candidate: Candidate) -> bool:
        return self._engines.passed(candidate)

    def _idle(self, candidate: Candidate, timings: Timings) -> list[Candidate]:
        """The same plan less one rewrite, where that passes too and is no slower."""
        others = self._lacking_one(candidate).values()
        return [other for other in others if self._ok(other) and not timings.beats(candidate, other)]

    def _lacking_one(self, candidate: Candidate) -> dict[str, Candidate]:
        names = [name for name in candidate.rewrites if name in self._offers.names]
        return {name: self._offers.without(candidate, name).named(f"without {name}") for name in names}
