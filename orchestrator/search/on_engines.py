"""The search on engines: build candidates in rounds, and keep the fastest that passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.search.candidate import EngineTrial, Proposal
from orchestrator.search.in_emulation import Descent
from orchestrator.search.variations import Moves

Engines = Callable[[Sequence[Proposal]], list[EngineTrial]]
"""Builds in parallel, and times one at a time."""
Named = tuple[str, Proposal]

_ROUND = 6
_NOISE, _NOISE_MS = 0.015, 0.02
_TOO_FAST_TO_TUNE_MS = 0.1
_COMFORTABLE = 0.9


@dataclass(frozen=True)
class Entrant:
    label: str
    proposal: Proposal
    ratio: float
    trial: EngineTrial
    computes_low: bool

    @property
    def ms(self) -> float:
        return self.trial.latency_ms or math.inf


class Race:
    def __init__(self, descent: Descent, engines: Engines, max_builds: int, start: Proposal) -> None:
        """`start` holds the range protection, which no move takes away."""
        self._descent, self._engines, self._max_builds, self._start = descent, engines, max_builds, start
        self.entrants: list[Entrant] = []
        self.fp32 = start.plus(descent.bench.units.everything())

    def enter(self, named: Sequence[Named]) -> list[Entrant]:
        """Run those that are new, as far as the budget goes."""
        known = {entrant.proposal.identity() for entrant in self.entrants}
        fresh: list[Named] = []
        for label, proposal in named:
            if proposal.identity() not in known and len(fresh) < min(_ROUND, self._max_builds - len(self.entrants)):
                known.add(proposal.identity())
                fresh.append((label, proposal))
        if fresh:
            self._descent.progress(f"building {len(fresh)} engines, after {len(self.entrants)} of {self._max_builds}")
        for (label, proposal), trial in zip(fresh, self._engines([p for _, p in fresh]), strict=True):
            ratio = self._descent.exam.ratio(trial.comparison) if trial.comparison else math.inf
            self.entrants.append(Entrant(label, proposal, ratio, trial, self._descent.bench.lowers(proposal)))
        return self.entrants[len(self.entrants) - len(fresh) :]

    def result_of(self, proposal: Proposal) -> Entrant | None:
        return next((e for e in self.entrants if e.proposal.identity() == proposal.identity()), None)

    def run(self, rungs: Sequence[Named]) -> None:
        """`rungs` come from emulation, the cheapest first. It understates an engine's error, so they go further."""
        moves = Moves(self._descent.bench, self._descent.shapes)
        streamlined = [(f"{label}, streamlined", moves.streamline(rung)) for label, rung in rungs]
        if streamlined[0][1].identity() == rungs[0][1].identity():
            streamlined = list(rungs)
        self.enter([rungs[0], ("everything in FP32", self.fp32), *streamlined[:3], ("ranges only", self._start)])
        while not self._descent.out_of_time() and not self._hopeless():
            if not self.enter(list(self._next_round(moves, rungs))):
                break

    def winner(self) -> Entrant | None:
        """Among engines that are equally fast within noise, one with room to spare and the least raised."""
        passed = [entrant for entrant in self.entrants if entrant.ratio <= 1 and entrant.computes_low]
        fastest = min((entrant.ms for entrant in passed), default=math.inf)
        level = [entrant for entrant in passed if entrant.ms <= fastest + max(_NOISE * fastest, _NOISE_MS)]
        return min(
            level, key=lambda e: (e.ratio > _COMFORTABLE, self._descent.cost(list(e.proposal.raised))), default=None
        )

    def _hopeless(self) -> bool:
        """FP32 is the most that more precision can give, unless unrolling did better by avoiding TF32."""
        fp32 = self.result_of(self.fp32)
        if fp32 is None or any(entrant.ratio <= 1 for entrant in self.entrants):
            return False
        return not any(entrant.proposal.unrolled and entrant.ratio < 2 for entrant in self.entrants)

    def _next_round(self, moves: Moves, rungs: Sequence[Named]) -> Iterator[Named]:
        best = self.winner()
        mixed = [entrant for entrant in self.entrants if entrant.computes_low] or self.entrants
        if best is None:
            yield from self._more_precise(moves, rungs, min(mixed, key=lambda entrant: entrant.ratio).proposal)
            return
        cheapest = rungs[0][1]
        if self._descent.cost(list(best.proposal.raised)) > 2 * self._descent.cost(list(cheapest.raised)):
            yield from (("a stretch lowered", each) for each in moves.lower_stretches(best.proposal, cheapest, 3))
        if best.ms > _TOO_FAST_TO_TUNE_MS:
            yield "LayerNorms spelled out", moves.spell_layernorms(best.proposal)
            yield "not unrolled", best.proposal.model_copy(update={"unrolled": []})
            yield "no barriers", best.proposal.model_copy(update={"barriers": []})
            yield "streamlined", moves.streamline(best.proposal)

    def _more_precise(self, moves: Moves, rungs: Sequence[Named], closest: Proposal) -> Iterator[Named]:
        yield from ((label, closest.plus(rung.raised)) for label, rung in rungs[1:])
        light = moves.raise_light(closest)
        yield "light nodes raised", light
        yield from (("most light nodes raised", each) for each in moves.lower_stretches(light, closest, 3))
        stretches = moves.lower_stretches(closest.plus(self.fp32.raised), rungs[0][1], 4)
        yield from (("FP32 but for one stretch", proposal) for proposal in stretches)
