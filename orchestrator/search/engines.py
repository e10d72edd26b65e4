"""The engines that one search has built, and which of them are faster than which."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.core.measurements import Timing
from orchestrator.core.record import Progress
from orchestrator.search.budget import Budget
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.evaluator import Evaluator, Site
from orchestrator.search.tracer import JudgedSamples

_LEAST_GAIN = 0.01
"""Two builds of one graph differ by about this much, however long they are timed."""
_LEAST_GAIN_MS = 0.002


Verdict = Literal["faster", "level", "slower"]


def _beats(first: Timing, second: Timing) -> bool:
    """By more than the noise."""
    margin = max(_LEAST_GAIN, 2 * math.hypot(first.noise, second.noise))
    return second.ms - first.ms > max(margin * first.ms, _LEAST_GAIN_MS)


@dataclass(frozen=True)
class Timings:
    """Taken together, in turns. A GPU's speed drifts, so times from different occasions are never compared."""

    of: dict[Candidate, Timing]

    def gain(self, faster: Candidate, slower: Candidate) -> float:
        return self.of[slower].ms / max(self.of[faster].ms, 1e-9)

    def beats(self, faster: Candidate, slower: Candidate) -> bool:
        return _beats(self.of[faster], self.of[slower])

    def fastest(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that none of the others beats."""
        return [one for one in candidates if not any(self.beats(other, one) for other in candidates)]


class BuiltEngines:
    def __init__(self, evaluator: Evaluator, samples: JudgedSamples, budget: Budget, progress: Progress) -> None:
        self._evaluator, self._samples, self._budget, self._progress = evaluator, samples, budget, progress
        self.outcomes: dict[Candidate, Outcome] = {}
        self.ahead: dict[Candidate, Outcome] = {}
        """Built, but not asked for so far. These decide nothing."""
        self.latencies: dict[Candidate, float | None] = {}
        """The latest of each, to show."""
        self.best_so_far = ""
        self._timed = Timings({})

    @property
    def slow_builds(self) -> bool:
        return self._evaluator.slow_builds

    @property
    def builds_left(self) -> int:
        return self._budget.builds_left

    def affords(self, candidates: Iterable[Candidate], *, beside_speed: bool = False) -> bool:
        fresh = self._fresh(candidates)
        return self.ahead.keys() >= set(fresh) or self._budget.affords(len(fresh), beside_speed=beside_speed)

    def build(self, candidates: Iterable[Candidate], *, optional: bool = False) -> list[Outcome]:
        """Build and run those that are new, in order, for as long as the budget lasts.

        `optional` ones could not become the result, so the budget is not blamed for their lack.
        """
        fresh, blamed = self._fresh(candidates), set(self._budget.cut_short)
        self.outcomes |= (ready := {one: self.ahead.pop(one) for one in fresh if one in self.ahead})
        self._budget.repay(len(ready))
        pending = self._fresh(fresh)
        while pending and (count := self._budget.take_builds(min(len(pending), self._evaluator.parallel_builds))):
            batch, pending = pending[:count], pending[count:]
            self.outcomes |= self._run(batch, len(pending))
        if optional:
            self._budget.cut_short &= blamed
        return [self.outcomes[one] for one in fresh if one in self.outcomes]

    @property
    def can_build_ahead(self) -> bool:
        return self._budget.can_lend(self._evaluator.parallel_builds)

    def build_ahead(self, certain: Candidate, likely: Iterable[Candidate]) -> None:
        """In one round. The `likely` ones count against a thrifty budget only when `build` is asked for them."""
        if certain not in self.outcomes and self._budget.take_builds(1):
            self.ahead = self._run(self._fresh([certain, *likely]), 0)
            self.outcomes[certain] = self.ahead.pop(certain)
            self._budget.lend(len(self.ahead))

    def judge_cut_outs(self, sites: Sequence[Site]) -> dict[Site, Verdict]:
        """What each rewrite does to its cut-out. These small engines cost the budget time, but no builds."""
        if not sites or not self._budget.affords(1):
            return {}
        self._progress(f"timing cut-outs of {len(sites)} sites{self.best_so_far}")
        return {
            site: "faster" if _beats(after, before) else "slower" if _beats(before, after) else "level"
            for site, (before, after) in self._evaluator.time_cut_outs(sites).items()
        }

    def ran(self, candidate: Candidate) -> bool:
        return candidate in self.outcomes and self.outcomes[candidate].failure is None

    def passed(self, candidate: Candidate) -> bool:
        return candidate in self.outcomes and self.outcomes[candidate].passed

    def time(self, candidates: Iterable[Candidate]) -> Timings:
        rivals = list(dict.fromkeys(candidates))
        if not all(rival in self._timed.of for rival in rivals):
            self._progress(f"timing {len(rivals)} engines in turns{self.best_so_far}")
            self._timed = Timings(dict(zip(rivals, self._evaluator.time(rivals), strict=True)))
            self.latencies |= {candidate: timing.ms for candidate, timing in self._timed.of.items()}
        return self._timed

    def _run(self, batch: Sequence[Candidate], waiting: int) -> dict[Candidate, Outcome]:
        made = {}
        self._progress(f"building {len(batch)} of {waiting + len(batch)} engines{self.best_so_far}")
        for candidate, run in zip(batch, self._evaluator.run(batch), strict=True):
            ratio = self._samples.ratio(run.comparison) if run.comparison else math.inf
            spread = self._samples.spread(run.comparison) if run.comparison else 1.0
            made[candidate] = Outcome(candidate, ratio, "engine", run.failure, run.kernels, spread)
            self.latencies[candidate] = run.latency_ms
        return made

    def _fresh(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        return [each for each in dict.fromkeys(candidates) if each not in self.outcomes]
