"""The search for speed: make every change that may pay, then take back those without which the engine is no slower.

Changes help and hinder one another, so each is judged beside the others. A candidate's *family* is all that has to
be built for that: the candidate, the candidate without each of its changes, and its alternatives.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.engines import BuiltEngines, Timings
from orchestrator.search.goal import Goal
from orchestrator.search.margin import Margin
from orchestrator.search.speed.knob import Knob, Offer

_MOST_ROUNDS = 4

_Verdicts = dict[str, bool | None]
"""For each change of one candidate, whether it pays. None where the candidate was not timed without it."""


@dataclass(frozen=True)
class Fastest:
    candidate: Candidate
    gains: dict[str, float] = field(default_factory=dict)
    """For each change, the time without it over the time with it. Left out where no such pair passed."""


class SpeedSearch:
    def __init__(self, engines: BuiltEngines, knobs: Sequence[Knob], fp32: Candidate, margin: Margin) -> None:
        """Where the budget cannot judge all offers at once, those of earlier knobs go first."""
        self._engines = engines
        self._knobs = knobs
        self._fp32 = fp32
        self._margin = margin
        self._plain = Candidate()
        self._start_ratio = 0.0
        self._paid: dict[str, list[bool]] = defaultdict(list)
        """For each change, whether it paid, each time that a plan was timed with and without it."""
        self._last_gains: dict[str, float] = {}
        """For each change, its gain when it last paid, in whichever plan."""
        self._foreseen: dict[Candidate, list[Offer]] = {}
        """The offers for which `first_round` has named engines, by their start."""
        self._decided: set[str] = set()
        """The changes that `decide` has judged for good."""
        self._decided_gains: dict[str, float] = {}
        """The gains of those that it kept."""

    def first_round(self, start: Candidate, similar: Outcome) -> list[Candidate]:
        """What `run` will build first, should `start` pass. The profile of a `similar` engine stands in for its own."""
        likely = [offer for offer in self._offers(replace(similar, candidate=start)) if offer.likely]
        self._foreseen[start] = likely
        return self._family(self._applying(start, self._affordable(start, likely)))

    def decide(self, start: Candidate, knobs: Sequence[Knob]) -> Candidate:
        """`start` with those of these knobs' likely changes that pay. `run` then spends no builds on any of them."""
        outcome = self._engines.outcomes[start]
        self._start_ratio = outcome.ratio
        likely = [offer for knob in knobs for offer in knob.offers(outcome) if offer.likely]
        best = self._improve(Fastest(start), likely) if likely else Fastest(start)
        self._decided = {offer.name for offer in likely}
        self._decided_gains = {name: gain for name, gain in best.gains.items() if name in self._decided}
        return best.candidate

    def run(self, start: Candidate, goal: Goal) -> Fastest:
        """The fastest plan found that is as accurate as needed. `start` must have passed on an engine."""
        outcome = self._engines.outcomes[start]
        self._start_ratio = outcome.ratio
        best = Fastest(start)

        foreseen = [offer for offer in self._foreseen.get(start, []) if offer.name not in self._decided]
        if foreseen:
            best = self._improve(best, foreseen)
        foreseen_names = {offer.name for offer in foreseen}
        offers = [offer for offer in self._offers(outcome) if offer.name not in foreseen_names]
        likely = [offer for offer in offers if offer.likely]
        if likely or not foreseen:  # Even without offers, the changes that `start` already has must prove themselves.
            best = self._improve(best, likely)

        long_shots = [offer for offer in offers if not offer.likely]
        if long_shots and self._misses(best.candidate, goal):
            best = self._improve(best, long_shots)
        narrowings = [edit for knob in self._knobs for edit in knob.narrowings(best.candidate)]
        for narrow in narrowings:
            if self._misses(best.candidate, goal):
                best = self._settle(best, narrow(best.candidate))
        return self._with_decided_gains(best)

    def gain_over_plain(self, best: Candidate, *, may_build: bool) -> float | None:
        """The plain plan's time over that of `best`. None if this is the plain plan, or if that has no engine."""
        if best == self._plain:
            return None
        if may_build:
            self._engines.build([self._plain], optional=True)
        return self._time_beside_plain([best]).gain(best, self._plain) if self._engines.ran(self._plain) else None

    def _improve(self, best: Fastest, offers: Sequence[Offer]) -> Fastest:
        """Try the offers on top of `best`, in batches of as many as the budget can judge at once."""
        start = best.candidate
        batch = self._affordable(start, offers)
        with_all = self._applying(start, batch)
        best = self._settle(best, with_all)
        if len(batch) > 2 and not any(map(self._is_accurate, self._family(with_all))):
            # At least two of them spoil the engine, so leaving out one has shown nothing. Try each alone.
            singles = {offer.name: self._applying(start, [offer]) for offer in batch}
            self._engines.build(singles.values())
            harmless = [offer for offer in batch if self._is_accurate(singles[offer.name])]
            best = self._settle(best, self._applying(start, harmless))
        rest = offers[len(batch) :]
        return self._improve(best, rest) if batch and rest else best

    def _affordable(self, start: Candidate, offers: Sequence[Offer]) -> Sequence[Offer]:
        """As many of the offers, from the first, as the budget can judge at once."""
        while offers and not self._engines.affords([start, *self._family(self._applying(start, offers))]):
            offers = offers[:-1]
        return offers

    def _settle(self, best: Fastest, favourite: Candidate) -> Fastest:
        """Move on from `favourite` until a plan is reached in which every change has been seen to pay."""
        tried: list[Candidate] = []
        challenger = best.candidate
        for _ in range(_MOST_ROUNDS):
            tried.append(favourite)
            family = self._family(favourite)
            self._engines.build(family)
            known = [best.candidate, *self._without_each(best.candidate).values(), challenger, *family]
            rivals = [candidate for candidate in dict.fromkeys(known) if self._is_accurate(candidate)]
            if len(rivals) < 2:
                break
            timings = self._time_beside_plain(rivals)
            best = self._fastest_proven(rivals, timings) or best
            self._engines.best_so_far = self._remark_on(best.candidate, timings)

            # Two changes may each be idle only beside the other, so the fastest of the rest stays in the race.
            untried = [candidate for candidate in rivals if candidate not in tried]
            challenger = min(untried, key=lambda candidate: timings.of[candidate].ms, default=best.candidate)
            lean = self._without_idle_changes(favourite, timings)
            if lean not in tried and lean != best.candidate:
                favourite = lean
            elif timings.beats(challenger, best.candidate):
                favourite = challenger
            else:
                break
        return best

    def _without_idle_changes(self, candidate: Candidate, timings: Timings) -> Candidate:
        """The candidate without the changes whose removal was seen to cost neither speed nor accuracy."""
        if not self._is_accurate(candidate):
            return candidate
        lean, knob_of = candidate, self._changes(candidate)
        for name, without in self._without_each(candidate).items():
            if self._is_accurate(without) and not timings.beats(candidate, without):
                lean = knob_of[name].remove(lean, name).named("with the rewrites that paid")
        return lean

    def _fastest_proven(self, rivals: list[Candidate], timings: Timings) -> Fastest | None:
        """The fastest rival all of whose changes pay, or None. A tie goes to the one with the fewest changes."""
        verdicts = {rival: self._judge_changes(rival, timings) for rival in rivals}
        proven = [rival for rival in rivals if self._all_pay(verdicts[rival])]
        if not proven:
            return None
        best = min(timings.fastest(proven), key=lambda rival: (len(verdicts[rival]), timings.of[rival].ms))

        gains = {}
        for name, without in self._without_each(best).items():
            if self._is_accurate(without):
                gains[name] = timings.gain(best, without)
            elif verdicts[best][name] is None and name in self._last_gains:
                gains[name] = self._last_gains[name]
        return Fastest(best, gains)

    def _judge_changes(self, candidate: Candidate, timings: Timings) -> _Verdicts:
        """Whether each of the candidate's changes pays. The verdicts and gains are also kept, for other plans."""
        verdicts: _Verdicts = {}
        for name, without in self._without_each(candidate).items():
            if without in self._engines.outcomes and not self._is_accurate(without):
                pays = True  # Accuracy needs it, so it stays, and claims no gain.
            elif without in timings.of:
                pays = timings.beats(candidate, without)
                if pays:
                    self._last_gains[name] = timings.gain(candidate, without)
            else:
                verdicts[name] = None
                continue
            verdicts[name] = pays
            self._paid[name].append(pays)
        return verdicts

    def _all_pay(self, verdicts: _Verdicts) -> bool:
        """Once no build is left to judge a change, it counts as paying if it paid in every other plan."""
        for name, pays in verdicts.items():
            if pays is None:
                elsewhere = self._paid[name]
                pays = not self._engines.builds_left and bool(elsewhere) and all(elsewhere)
            if not pays:
                return False
        return True

    def _misses(self, candidate: Candidate, goal: Goal) -> bool:
        """Whether the candidate is too slow for the goal. `min_speedup` costs a build of the FP32 engine."""
        timed = [candidate]
        if goal.min_speedup:
            self._engines.build([self._fp32])
            if self._engines.ran(self._fp32):
                timed.append(self._fp32)
        if len(timed) == 1 and not goal.limits_time:
            return False
        return goal.missed_by(candidate, self._fp32, self._engines.time(timed))

    def _with_decided_gains(self, best: Fastest) -> Fastest:
        """A rival that has won since has none of the changes that `decide` kept."""
        in_use = {name for knob in self._knobs for name in knob.in_use(best.candidate)}
        kept = {name: gain for name, gain in self._decided_gains.items() if name in in_use}
        return replace(best, gains=kept | best.gains)

    def _time_beside_plain(self, rivals: list[Candidate]) -> Timings:
        """The plain engine joins in if it has run, so that the speed-up over it needs no timing of its own."""
        return self._engines.time([*rivals, self._plain] if self._engines.ran(self._plain) else rivals)

    def _remark_on(self, best: Candidate, timings: Timings) -> str:
        remark = f"; the best so far takes {timings.of[best].ms:.3g} ms"
        if best != self._plain and self._plain in timings.of:
            remark += f", {timings.gain(best, self._plain):.2f} times the plain plan's speed"
        return remark

    def _is_accurate(self, candidate: Candidate) -> bool:
        """Whether its engine has run, and either nearly leaves the margin or errs no more than the start's."""
        outcome = self._engines.outcomes.get(candidate)
        return outcome is not None and (self._margin.mostly_holds(outcome) or outcome.ratio <= self._start_ratio)

    def _offers(self, start: Outcome) -> list[Offer]:
        return [offer for knob in self._knobs for offer in knob.offers(start) if offer.name not in self._decided]

    def _changes(self, candidate: Candidate) -> dict[str, Knob]:
        """The names of the candidate's changes that are still open, each with its knob."""
        return {name: knob for knob in self._knobs for name in knob.in_use(candidate) if name not in self._decided}

    def _applying(self, candidate: Candidate, offers: Iterable[Offer]) -> Candidate:
        for offer in offers:
            has_others = any(name != offer.name for name in self._changes(candidate))
            candidate = offer.apply(candidate).named("with all that may pay" if has_others else f"with {offer.name}")
        return candidate

    def _without_each(self, candidate: Candidate) -> dict[str, Candidate]:
        """For each of the candidate's changes, the candidate without it."""
        changes = self._changes(candidate)
        return {name: knob.remove(candidate, name).named(f"without {name}") for name, knob in changes.items()}

    def _family(self, candidate: Candidate) -> list[Candidate]:
        family = [candidate, *self._without_each(candidate).values()]
        for knob in self._knobs:
            family += knob.alternatives(candidate)
        return family
