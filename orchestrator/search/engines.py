"""The engines that one search has built, and which of them are faster than which."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.core.measurements import Timing
from orchestrator.core.record import Progress
from orchestrator.search.budget import Budget
from orchestrator.search.candidate import Candidate, Outcome
from orchestrator.search.evaluator import Evaluator
from orchestrator.search.tracer import JudgedSamples

_LEAST_GAIN = 0.01
"""Two builds of one graph differ by about this much, however long they are timed."""
_LEAST_GAIN_MS = 0.002


@dataclass(frozen=True)
class Timings:
    """Taken together, in turns. A GPU's speed drifts, so times from different occasions are never compared."""

    of: dict[Candidate, Timing]

    def gain(self, faster: Candidate, slower: Candidate) -> float:
        return self.of[slower].ms / max(self.of[faster].ms, 1e-9)

    def beats(self, faster: Candidate, slower: Candidate) -> bool:
        """By more than the noise."""
        first, second = self.of[faster], self.of[slower]
        margin = max(_LEAST_GAIN, 2 * math.hypot(first.noise, second.noise))
        return second.ms - first.ms > max(margin * first.ms, _LEAST_GAIN_MS)

    def fastest(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that none of the others beats."""
        return [one for one in candidates if not any(self.beats(other, one) for other in candidates)]


class BuiltEngines:
    def __init__(self, evaluator: Evaluator, samples: JudgedSamples, budget: Budget, progress: Progress) -> None:
        self._evaluator, self._samples, self._budget, self._progress = evaluator, samples, budget, progress
        self.outcomes: dict[Candidate, Outcome] = {}
        self.latencies: dict[Candidate, float | None] = {}
        """The latest of each, to show."""
        self.best_so_far = ""
        self._timed = Timings({})

    def build(self, candidates: Iterable[Candidate]) -> list[Outcome]:
        """Build and run those that are new, in order, for as long as the budget lasts."""
        pending, made = [each for each in dict.fromkeys(candidates) if each not in self.outcomes], []
        while pending and (count := self._budget.take_builds(min(len(pending), self._evaluator.parallel_builds))):
            batch, pending = pending[:count], pending[count:]
            self._progress(f"building {count} of {len(pending) + count} engines{self.best_so_far}")
            for candidate, run in zip(batch, self._evaluator.run(batch), strict=True):
                ratio = self._samples.ratio(run.comparison) if run.comparison else math.inf
                made.append(Outcome(candidate, ratio, "engine", run.failure, run.kernels))
                self.outcomes[candidate], self.latencies[candidate] = made[-1], run.latency_ms
        return made

    def passed(self, candidate: Candidate) -> bool:
        return candidate in self.outcomes and self.outcomes[candidate].passed

    def time(self, candidates: Iterable[Candidate]) -> Timings:
        rivals = list(dict.fromkeys(candidates))
        if not all(rival in self._timed.of for rival in rivals):
            self._progress(f"timing {len(rivals)} engines in turns{self.best_so_far}")
            self._timed = Timings(dict(zip(rivals, self._evaluator.time(rivals), strict=True)))
            self.latencies |= {candidate: timing.ms for candidate, timing in self._timed.of.items()}
        return self._timed
