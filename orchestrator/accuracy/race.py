"""The search on engines: build candidates in rounds, and keep the fastest that passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from orchestrator.accuracy.descent import Descent
from orchestrator.accuracy.moves import Moves
from orchestrator.accuracy.proposal import EngineTrial, Proposal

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
            self.entrants.append(Entrant(label, proposal, ratio, trial))
        return self.entrants[len(self.entrants) - len(fresh) :]

    def result_of(self, proposal: Proposal) -> Entrant | None:
        return next((e for e in self.entrants if e.proposal.identity() == proposal.identity()), None)

    def run(self, rungs: Sequence[Named]) -> None:
        """`rungs` come from emulation, the cheapest first. It understates an engine's error, so they go further."""
        moves = Moves(self._descent.bench, self._descent.shapes)
        label, first = rungs[0]
        opening = [rungs[0], ("everything in FP32", self.fp32), (f"{label}, unrolled", moves.unroll(first))]
        self.enter([*opening, *rungs[1:3], ("ranges only", self._start)])
        while not self._descent.out_of_time() and not self._hopeless():
            if not self.enter(list(self._next_round(moves, rungs))):
                break

    def winner(self) -> Entrant | None:
        """Among engines that are equally fast within noise, one with room to spare and the least raised."""
        passed = [e for e in self.entrants if e.ratio <= 1 and e.proposal.identity() != self.fp32.identity()]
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
        mixed = [entrant for entrant in self.entrants if entrant.proposal.identity() != self.fp32.identity()]
        closest = min(mixed, key=lambda entrant: entrant.ratio)
        if best is None:
            yield from self._more_precise(moves, rungs, closest.proposal)
        elif best.ms > _TOO_FAST_TO_TUNE_MS:
            yield from self._faster(moves, best)
            near = [entrant for entrant in mixed if 1 < entrant.ratio < 2 and entrant.ms < best.ms]
            for entrant in sorted(near, key=lambda entrant: entrant.ratio)[:1]:
                yield f"{entrant.label}, narrow products raised", moves.raise_narrow(entrant.proposal)
        if best is not None and self._descent.cost(list(best.proposal.raised)) > 2 * self._descent.cost(
            list(rungs[0][1].raised)
        ):
            stretches = moves.lower_stretches(best.proposal, rungs[0][1], 3)
            yield from (("a stretch lowered", proposal) for proposal in stretches)

    def _more_precise(self, moves: Moves, rungs: Sequence[Named], closest: Proposal) -> Iterator[Named]:
        for label, rung in rungs[1:]:
            yield label + (", unrolled" if closest.unrolled else ""), closest.plus(rung.raised)
        yield "narrow products raised", moves.raise_narrow(closest)
        yield "light nodes raised", moves.raise_light(closest)
        stretches = moves.lower_stretches(closest.plus(self.fp32.raised), rungs[0][1], 4)
        yield from (("FP32 but for one stretch", proposal) for proposal in stretches)

    def _faster(self, moves: Moves, best: Entrant) -> Iterator[Named]:
        spelled = moves.spell_layernorms(best.proposal)
        yield "LayerNorms spelled out", spelled
        for label, proposal in (("", best.proposal), (", LayerNorms spelled out", spelled)):
            yield (
                f"slowest kernel's readers raised{label}",
                moves.raise_behind_slowest(proposal, best.trial.layer_times),
            )
        if not best.proposal.unrolled:
            yield "unrolled", moves.unroll(best.proposal)
            yield "narrow products raised", moves.raise_narrow(spelled)
        else:
            rolled = spelled.model_copy(update={"unrolled": []})
            yield "not unrolled", moves.raise_behind_slowest(rolled, best.trial.layer_times)
