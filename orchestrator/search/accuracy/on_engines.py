"""The search for accuracy on engines: correct the predicted plan by what its engine shows, and take the fastest."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from orchestrator.search.accuracy.in_emulation import EmulatedSearch
from orchestrator.search.accuracy.variations import SPARE, with_a_stretch_lowered, with_light_nodes_raised
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.engines import BuiltEngines
from orchestrator.search.goal import Goal
from orchestrator.search.margin import fair_price
from orchestrator.search.offers import Offers

_MOST_CORRECTIONS = 3
_CORRECTION_AIMS = (0.95, 0.8, 0.6)
"""A correction builds one plan for each of these shares of the error that would just do."""
_SAFER_RIVAL_AIM = 0.8
"""The share of the lead's error at which its safer rival aims."""
_BOLDER_RIVAL_COST = 0.9
"""A plan with less room is a rival only below this share of the lead's cost."""
_GUESSES_PER_ROUND = 6
_NEAR_MISS, _CLIFF = 1.25, 1.15
"""A plan that misses by less than the first factor is mended, if it beats the passing one by more than the second."""
_COMFORTABLE_RATIO = 0.9
_MUCH_SAFER = 0.85
"""A slower engine is preferred only below this share of the faster one's error."""
_UNFORESEEN = "the engine lost more precision than was predicted"


class EngineSearch:
    """Finds the fastest engine that passes, among plans that keep something in the default type."""

    def __init__(
        self,
        emulated: EmulatedSearch,
        engines: BuiltEngines,
        offers: Offers,
        start: Candidate,
        goal: Goal,
        speed_has_work: Callable[[], bool],
    ) -> None:
        """`start` keeps every tensor within its type's range, and no candidate goes below it.

        `speed_has_work` tells whether the search for speed has anything to try, and so needs its share of the budget.
        """
        self._emulated = emulated
        self._engines = engines
        self._offers = offers
        self._start = start
        self._goal = goal
        self._speed_has_work = speed_has_work
        self._space = emulated.space
        self._units = emulated.space.units
        self._margin = emulated.margin
        self.fp32 = start.plus(self._units.everything()).named("everything in FP32")

    def run(self, lead: Candidate, on_no_rivals: Callable[[Candidate], None]) -> Outcome | None:
        """The best engine, or None if none passed. `lead` is the plan that is predicted to pass.

        If the budget allows no rivals beside `lead`, `on_no_rivals` is called with it before it is built.
        """
        first_round = self._first_round(lead)
        if len(first_round) == 1:
            on_no_rivals(lead)
        self._engines.build(first_round)

        for _ in range(_MOST_CORRECTIONS):
            if self._with_margin() or not self._correct_closest():
                break
        while self._engines.outcomes and not self._passing() and not self._is_hopeless():
            guesses = (guess for guess in self._guesses(lead) if guess not in self._engines.outcomes)
            if not self._engines.build(islice(guesses, _GUESSES_PER_ROUND)):
                break

        best = self._best()
        if best is not None and (between := self._short_of_a_cliff(best)):
            self._engines.build(self._affordable(between))
            best = self._best()
        return None if best is None else self._engines.outcomes[best]

    def fp32_miss(self) -> Outcome | None:
        """The FP32 engine's outcome, if it ran and missed. One that failed has shown nothing about accuracy."""
        if self._engines.ran(self.fp32) and not self._engines.passed(self.fp32):
            return self._engines.outcomes[self.fp32]
        return None

    def _first_round(self, lead: Candidate) -> Sequence[Candidate]:
        """The lead, and as many of its rivals as the budget allows, the most telling first."""
        bolder = self._bolder_rival(lead)
        if self._engines.slow_builds:  # Only a plan that may be clearly faster is worth minutes.
            return self._affordable([lead, bolder] if bolder else [lead]) or [lead]
        rivals = [lead, self.fp32, self._offers.with_more_accuracy(lead)]
        if bolder:
            rivals.append(bolder)
        rivals.append(self._start.named("ranges only"))
        if len(self._affordable(rivals)) == len(rivals):
            # Fewer Casts can make a more precise plan the faster one.
            safer = self._emulated.corrections(lead, [_SAFER_RIVAL_AIM]) or [lead]
            rivals.append(self._emulated.with_cheap_sums(safer[0], SPARE).named("with more to spare"))
        return self._affordable(rivals) or [lead]

    def _bolder_rival(self, lead: Candidate) -> Candidate | None:
        """The cheapest plan that was predicted to leave the margin, if it is clearly cheaper than the lead."""
        cost = self._emulated.cost
        enough = [outcome.candidate for outcome in self._emulated.outcomes if self._margin.holds(outcome)]
        cheapest = min(enough, key=cost, default=lead)
        if cost(cheapest) < _BOLDER_RIVAL_COST * cost(lead):
            return cheapest.named("with less to spare")
        return None

    def _correct_closest(self) -> bool:
        """Go on from the engine that came closest, by as much as it lacks. False if nothing new could be built."""
        closest = self._closest()
        if closest is None or self._emulated.budget.out_of_time():
            return False
        needed = self._margin.aim(closest) / closest.ratio
        corrections = self._emulated.corrections(closest.candidate, [needed * aim for aim in _CORRECTION_AIMS])
        label = f"{closest.candidate.label}, corrected"
        corrections = [candidate.named(label) for candidate in corrections if self._space.lowers(candidate)]
        # Nothing has the margin yet, so the middle correction may use the builds that are kept for speed.
        chosen = self._affordable(corrections) or corrections[1:2] or corrections
        return bool(self._engines.build(chosen))

    def _guesses(self, lead: Candidate) -> Iterator[Candidate]:
        """More precise plans, for an engine that loses more than was predicted and gives no hint where."""
        outcome = self._closest()
        closest = outcome.candidate if outcome else lead
        yield self.fp32
        cheap = self._with_all_that_is_cheap(closest)
        yield cheap
        yield self._offers.with_more_accuracy(closest)
        for candidate in with_a_stretch_lowered(self._units, cheap, keep=closest, count=3):
            yield candidate.named("most of what is cheap")
        for candidate in with_a_stretch_lowered(self._units, closest.plus(self.fp32.raised), keep=lead, count=4):
            yield candidate.named("FP32 but for one stretch")

    def _short_of_a_cliff(self, best: Candidate) -> list[Candidate]:
        """Plans between `best` and a much faster engine that nearly passes. Empty if there is no such engine."""
        near_misses = []
        for candidate, outcome in self._mixed().items():
            aim = self._margin.aim(outcome)
            if aim < outcome.ratio <= _NEAR_MISS * aim and candidate != best:
                near_misses.append(candidate)
        if not near_misses:
            return []
        timings = self._engines.time([best, *near_misses])
        fastest = max(near_misses, key=lambda candidate: timings.gain(candidate, best))
        if timings.gain(fastest, best) <= _CLIFF:
            return []
        mended = self._with_all_that_is_cheap(fastest)
        lowered = with_a_stretch_lowered(self._units, best, keep=mended, count=3)
        return [mended, *(candidate.named("a stretch lowered") for candidate in lowered)]

    def _with_all_that_is_cheap(self, candidate: Candidate) -> Candidate:
        summed = self._emulated.with_cheap_sums(candidate, _UNFORESEEN)
        return with_light_nodes_raised(self._units, summed, _UNFORESEEN).named("all that is cheap")

    def _best(self) -> Candidate | None:
        """The fastest passing engine. A tie goes to one with room to spare, and then to the least in FP32."""
        outcomes = self._engines.outcomes
        passing = self._with_margin() or self._passing()
        if len(passing) < 2:
            return passing[0] if passing else None

        timed = list(passing)
        if self._goal.min_speedup and self._engines.ran(self.fp32):
            timed.append(self.fp32)
        timings = self._engines.time(timed)
        best = min(
            timings.fastest(passing),
            key=lambda candidate: (outcomes[candidate].ratio > _COMFORTABLE_RATIO, self._emulated.cost(candidate)),
        )
        if not self._margin.held_out:
            return best

        # Other samples will be judged, so take clearly more room where it is cheap and misses no goal of speed.
        price = fair_price(max(outcomes[candidate].spread for candidate in passing))
        fast_enough = [
            candidate
            for candidate in passing
            if timings.gain(best, candidate) <= price and not self._goal.missed_by(candidate, self.fp32, timings)
        ]
        safest = min(fast_enough, key=lambda candidate: outcomes[candidate].ratio, default=best)
        return safest if outcomes[safest].ratio < _MUCH_SAFER * outcomes[best].ratio else best

    def _is_hopeless(self) -> bool:
        """Whether FP32 misses, and no other plan has come both closer and within twice the thresholds."""
        fp32_miss, closest = self.fp32_miss(), self._closest()
        if fp32_miss is None:
            return False
        return closest is None or closest.ratio >= min(fp32_miss.ratio, 2)

    def _affordable(self, wanted: Sequence[Candidate]) -> Sequence[Candidate]:
        """As many of them, from the first, as leave the search for speed its share of the budget."""
        beside_speed = self._speed_has_work()
        while wanted and not self._engines.affords(wanted, beside_speed=beside_speed):
            wanted = wanted[:-1]
        return wanted

    def _mixed(self) -> dict[Candidate, Outcome]:
        """The engines that could be the result: those that keep something in the default type."""
        outcomes = self._engines.outcomes
        return {candidate: outcome for candidate, outcome in outcomes.items() if self._space.lowers(candidate)}

    def _passing(self) -> list[Candidate]:
        return [candidate for candidate, outcome in self._mixed().items() if outcome.passed]

    def _with_margin(self) -> list[Candidate]:
        return [candidate for candidate, outcome in self._mixed().items() if self._margin.holds(outcome)]

    def _closest(self) -> Outcome | None:
        """The engine with the least error, or None if all failed or gave NaN."""
        finite = [outcome for outcome in self._mixed().values() if outcome.ratio < math.inf]
        return min(finite, key=lambda outcome: outcome.ratio, default=None)
